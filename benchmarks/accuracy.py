"""Measure accuracy beside the peers, one fit on each core at a time."""

import doubts
import few_labels
import report
import surrogates
import tables

SECTIONS = {
    "surrogates": surrogates.tuning,
    "held-out": surrogates.held_out,
    "runs": surrogates.runs_needed,
    "noise": surrogates.noisy_gradients,
    "pipelines": surrogates.pipelines,
    "doubts": doubts.doubts,
    "tables": tables.tables,
    "tangent-prop": few_labels.tangent_prop,
    "manifold": few_labels.manifold,
    "reconstruction": few_labels.reconstruction,
}

if __name__ == "__main__":
    report.main(__doc__, SECTIONS)
