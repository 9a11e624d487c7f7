"""A finished fit, with its noise and its errors in raw units."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._estimator._validation import Data
from .._inference._functionals import split
from .._inference._screening._findings import Findings
from .._utils._threads import one_scipy_thread
from .._utils._warning import warn
from ..engine._layer import Array
from ._input import counts_of
from ._predictor import Predictor
from ._recipes._recipe import Recipe
from ._runs import Runs, mean_weights

# The expected error is the mean error bar of a sample of rows.
_PROBE_CELLS = 2e5


class Fit(NamedTuple):
    """A fit of some `data`, which are after the logarithms.

    `counts` marks the outputs that each run counts for. `held` holds the predictions
    and deviations of the values, (2, r, m), at r `rows`. `errors` has the attributes
    on noise and error. Each member has one of the `recipes`.
    """

    predictor: Predictor
    data: Data
    findings: Findings
    counts: Array
    rows: Array
    held: Array
    errors: dict[str, Any]
    recipes: list[Recipe]
    trials: tuple[dict[str, Any], ...] = ()


def in_raw_units(model: Predictor, means: Array, variances: Array) -> Array:
    """Return scaled predictions and variances as raw ones and deviations."""
    offset, scale = model.outputs
    return np.array([means * scale + offset, np.sqrt(variances) * scale])


def finished(
    model: Predictor,
    data: Data,
    runs: Runs,
    rows: Array,
    held: Array,
    recipes: list[Recipe],
) -> Fit:
    """Return the fit, with its attributes on noise and error."""
    committee, seen = model.committee, runs.task.seen
    noises = committee.mixed(member.noise for member in committee.members)
    noises[0] = np.where(np.isnan(runs.known), noises[0], runs.known)
    count = int(np.clip(_PROBE_CELLS / sum(runs.task.shape[1:]), 20, 300))
    with one_scipy_thread():
        variances = split(
            committee.variance(committee.observations.scattered(count))
        ).values
    error = np.sqrt(variances.mean(axis=0)) * model.outputs.scale
    if len(rows) >= 8:  # Probes may leave the thin region that real rows keep to.
        error = np.minimum(error, 2 * np.sqrt(np.mean(held[1] ** 2, axis=0)))
    errors = _raw_noises(model, data, noises / mean_weights(seen)) | {
        "expected_error_": error
    }
    counts = counts_of(data, runs.findings)
    return Fit(model, data, runs.findings, counts, rows, held, errors, recipes)


def _raw_noises(model: Predictor, data: Data, variances: Array) -> dict[str, Any]:
    """Return the attributes on noise, from each channel's scaled variance."""
    values, derivatives = split(np.sqrt(variances) * model.outputs.scale)
    partials = None
    if data.tangents and data.tangents[0].targets is not None:
        v, scale = data.tangents[0].directions, model.inputs.scale
        # Inside, each direction has unit length.
        if v is None:
            centre = model.logarithms.inverse(model.inputs.offset[None])
            lengths = model.logarithms.slopes(centre)[0] / scale
        else:
            lengths = np.sqrt(((v / scale) ** 2).sum(2).mean(0))
        partials = derivatives[: len(lengths)].T * lengths
    return {"noise_": values, "derivative_noise_": partials}


def warn_of_jumps(fit: Fit) -> None:
    """Warn, with the largest as an example, if the runs show jumps."""
    model, data, *_ = fit
    breaks, names = (
        model.committee.calibration.breaks,
        data.targets.attributes["_output_names"],
    )
    if not breaks.jumps.any():
        return
    x, largest = model.inputs.apply(data.X), breaks.jumps.argmax()
    first, second = sorted(cdist(breaks.ends[:, largest], x).argmin(axis=1))
    j, m = int(breaks.outputs[largest]), len(model.outputs.scale)
    output = f"Output {names[j] if names else j!r}" if m > 1 else "y"
    warn(
        f"{output} jumps between neighbouring runs, such as rows {first} and {second}: "
        "there is a change of regime that the surrogate cannot place. Its error bars "
        "are wide there, and it leans on the values more than on the derivatives. Add "
        "runs between those, or fit each regime on its own."
    )
