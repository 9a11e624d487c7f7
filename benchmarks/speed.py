"""Measure time and memory beside the peers. Run nothing else meanwhile. Linux only."""

import report
import scale
import surrogate_speed
import timing

SECTIONS = {
    "surrogate": surrogate_speed.fits,
    "predictions": surrogate_speed.predictions,
    "pipeline": scale.pipeline,
    "epochs": timing.epochs,
    "fits": timing.fits,
    "defaults": timing.defaults,
    "one-row": timing.one_row,
    "growth": scale.growth,
    "memory": scale.memory,
    "cluster": scale.cluster,
}

if __name__ == "__main__":
    report.main(__doc__, SECTIONS)
