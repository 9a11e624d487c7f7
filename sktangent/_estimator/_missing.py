"""An autoencoder's rows with missing cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._model._filler import Filler, Gaps
from .._utils._memory import check_result_fits
from .._utils._tables import dense
from ._units import named
from ._validation import Data


def with_gaps_filled(data: Data, earlier: Filler | None, learns: bool) -> Data:
    """Return the data with whole rows. An `earlier` filler's rows count with these."""
    check_result_fits(data.X.shape, data.X.dtype)
    X, weights = dense(data.X), data.targets.weights
    filler, held_out = earlier, None
    if filler is None or learns:
        rows, weights = X, np.ones(len(X)) if weights is None else weights
        if earlier is not None:
            kept = earlier.guesser.rows
            rows = np.vstack([X, kept])
            weights = np.append(weights, np.full(len(kept), weights.mean()))
        is_empty = np.isnan(rows)[weights > 0].sum(axis=0) == np.count_nonzero(weights)
        if is_empty.any():
            raise ValueError(
                f"X has no known cell in {named(is_empty, data)}, so nothing can be "
                "learned of it. Drop it, or give rows in which it is known."
            )
        filler, held_out = Filler.of(rows, weights)
    known, filled = ~np.isnan(X), filler.guess(X)
    return data._replace(X=filled, gaps=Gaps(known, filler, held_out))


def filler_of(estimator: Any) -> Filler | None:
    """Return the filler of a model that was fitted with missing="mask"."""
    plain = vars(estimator).get("_filler")
    return None if plain is None else Filler.from_plain(plain)
