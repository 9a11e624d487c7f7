"""Measure accuracy beside the peers, one fit on each core at a time."""

import doubts
import error_bars
import large
import report
import surrogate_speed
import surrogates
import tables

SECTIONS = {
    "surrogates": surrogates.surrogates,
    "error-bars": error_bars.error_bars,
    "local": error_bars.local,
    "no-derivatives": surrogates.no_derivatives,
    "few-runs": surrogate_speed.few_runs,
    "growth": surrogates.growth,
    "large": large.large,
    "large-growth": large.growth,
    "doubts": doubts.doubts,
    "regression": tables.regression,
    "classification": tables.classification,
    "counts": tables.counts,
    "surrogate-on-tables": tables.surrogate_on_tables,
    "search": tables.search,
}

if __name__ == "__main__":
    report.main(__doc__, SECTIONS)
