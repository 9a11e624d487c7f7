"""Rows that get new noise at each visit, while their targets stay clean."""

from __future__ import annotations

import numpy as np

from ..engine._batch import Batch
from ..engine._layer import Array
from ._source import Source


class Corrupted(Source):
    """A source whose scaled inputs get normal noise of some `deviation`."""

    def __init__(self, clean: Source, deviation: float) -> None:
        vars(self).update(vars(clean))
        self.deviation = deviation

    @property
    def is_live(self) -> bool:
        return True

    def live(
        self, batch: Batch, rows: Array, weights: Array | None, rng: np.random.Generator
    ) -> Batch:
        batch = super().live(batch, rows, weights, rng)
        noise = rng.standard_normal(batch.x.shape, self.dtype)
        return batch._replace(x=batch.x + self.deviation * noise)
