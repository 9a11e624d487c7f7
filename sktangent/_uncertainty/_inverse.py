"""The inverse problem: which inputs explain some measured outputs."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri
from sklearn.utils import check_random_state

from .._displays._display import PLAIN, Display
from .._estimator._fitted import output_labels_of
from .._surrogate._fitted import held_out_errors, predictor_of
from .._surrogate._predictor import Predictor
from .._utils._matching import matched, position_of
from .._utils._memory import row_chunks
from .._utils._tables import as_floats, column, is_frame
from .._utils._threads import one_scipy_thread
from .._utils._warning import warn
from ..engine._layer import Array
from ._inputs import UncertainInputs
from ._intervals import sobol_points
from ._result import Interval, aligned
from ._sampler import Particles, posterior_sample

if TYPE_CHECKING:
    from typing_extensions import Self

_N_PARTICLES, _MAX_INPUTS = 1024, 100
# Held-out rows show how the outputs err together. The prior is that they do not.
_MAX_ERROR_PATTERNS, _PRIOR_ROWS = 20, 2
# The data are unexplained if the best inputs would fit so badly with less chance.
_UNEXPLAINED = 1e-3
_SHOWN_FEATURES = 6


class _Likelihood(NamedTuple):
    """The `values` of some `outputs`, the `variances` of their noise, and a model.

    Its errors have the correlation `patterns`ᵀ·`patterns` beside the diagonal.
    """

    space: UncertainInputs
    model: Predictor
    outputs: Array
    values: Array
    variances: Array
    patterns: Array

    def _chunk(self, z: Array) -> Particles:
        (X, directions), model, j = (
            self.space.normal_slopes(z),
            self.model,
            self.outputs,
        )
        residuals = (model.value(X)[:, j] - self.values)[:, None]
        jets = np.hstack([residuals, model.derivative(X, directions)[..., j]])
        bars = np.maximum(model.deviation(X), 1e-9 * model.outputs.scale)[:, None, j]
        own = self.variances + bars**2 * (1 - (self.patterns**2).sum(axis=0))
        jets, shared = jets / np.sqrt(own), bars * self.patterns / np.sqrt(own)
        # Woodbury's identity keeps the cost linear in the outputs.
        root = np.linalg.cholesky(
            np.eye(len(self.patterns)) + shared @ shared.swapaxes(1, 2)
        )
        half = np.linalg.solve(root, shared @ jets.swapaxes(1, 2))
        gram = jets @ jets.swapaxes(1, 2) - half.swapaxes(1, 2) @ half
        volume = np.log(own).sum(axis=(1, 2)) + 2 * np.log(
            np.einsum("nii->ni", root)
        ).sum(axis=1)
        return Particles(z, gram, volume)

    def at(self, z: Array) -> Particles:
        """Return the particles at standard normal points."""
        size = (1 + z.shape[1] + len(self.patterns)) * (
            len(self.model.outputs.scale) + z.shape[1]
        )
        parts = [self._chunk(z[rows]) for rows in row_chunks(len(z), size)]
        return Particles(*map(np.concatenate, zip(*parts, strict=True)))


def _patterns(errors: Array) -> Array:
    """Return held-out errors as the root of their correlation, shrunk towards none."""
    errors = errors[errors.any(axis=1)][:_MAX_ERROR_PATTERNS]
    sizes = np.linalg.norm(errors, axis=0) + 1e-300
    return errors / sizes * np.sqrt(len(errors) / (len(errors) + _PRIOR_ROWS))


def _by_output(given: Any, names: list[Any] | None, m: int, name: str) -> Array:
    """Return an argument as rows with a cell for each output, or NaN."""
    if is_frame(given):
        given = matched(given, names, name, "y had")
    elif hasattr(given, "items"):
        cells: list[Any] = [np.nan] * m
        for key, cell in given.items():
            cells[position_of(key, names, m, name)] = cell
        given = cells
    given = (
        [given] * (m if name == "noise" else 1) if isinstance(given, Real) else given
    )
    found = np.asarray(as_floats(given, name, True), float)
    if found.ndim not in (1, 2) or ((m > 1 or found.ndim > 1) and found.shape[-1] != m):
        raise ValueError(
            f"{name} has shape {found.shape}, and the model has {m} output(s). Give "
            "an entry for each, or a dict by name."
        )
    return found.reshape(-1, m)


def _measurements(observed: Any, noise: Any, names: Any, m: int) -> tuple[Array, ...]:
    """Return the measured outputs, their means, and those means' variances."""
    values, noises = (
        _by_output(observed, names, m, "observed"),
        _by_output(noise, names, m, "noise"),
    )
    counts = (~np.isnan(values)).sum(axis=0)
    if not len(outputs := np.flatnonzero(counts)):
        raise ValueError("observed has no number. Give at least one measured output.")
    if len(noises) != 1 or not (noises[0, outputs] >= 0).all():
        raise ValueError(
            f"noise is {noise!r}. Give each measured output a deviation of 0 or more."
        )
    means = np.nanmean(values[:, outputs], axis=0)
    return outputs, means, noises[0, outputs] ** 2 / counts[outputs]


@dataclass(repr=False, eq=False)
class InputPosterior(Display):
    """The posterior of a model's `inputs`, and `samples` of it as a table of rows."""

    inputs: Interval
    samples: Any
    feature_names: list[Any]

    def __repr__(self) -> str:
        rows = [["Input", "Median"]]
        for j, name in enumerate(self.feature_names):
            cells = column(self.samples, j)
            if np.isnan(self.inputs.estimate[j]):
                levels, counts = np.unique(cells.astype(str), return_counts=True)
                rows.append(
                    [
                        str(name),
                        f"{levels[counts.argmax()]} in {counts.max() / len(cells):.0%}",
                    ]
                )
            else:
                rows.append([str(name), self.inputs._text(j)])
        return "\n".join([*aligned(rows), "Brackets hold 95% intervals."])

    def plot(self, ax: Any = None) -> Self:
        """Draw a histogram for each of the first six numeric inputs that vary.

        Parameters
        ----------
        ax : matplotlib Axes, or one for each histogram, optional
            Where to draw.

        Returns
        -------
        self
            It has the attributes `ax_` and `figure_`.
        """
        varies = np.flatnonzero(self.inputs.high > self.inputs.low)
        shown = varies[:_SHOWN_FEATURES].tolist() or [0]
        axes = np.ravel(self._axes(ax, len(shown), (2.5 * len(shown), 2.5)))
        for own, j in zip(axes, shown, strict=True):
            own.hist(column(self.samples, j).tolist(), 40)
            own.set_xlabel(str(self.feature_names[j]), **PLAIN)
            own.set_yticks([])
        return self


def _quantiles(samples: Any, levels: list[int], d: int) -> Interval:
    found = np.full((3, d), np.nan)
    for j in range(d):
        cells = column(samples, j)
        if j not in levels and all(isinstance(cell, Real) for cell in cells.tolist()):
            found[:, j] = np.quantile(cells.astype(float), [0.5, 0.025, 0.975])
    return Interval(*found)


def calibrate(
    model: Any, observed: Any, *, noise: Any, inputs: Any, random_state: Any = None
) -> InputPosterior:
    """Find the posterior of the inputs, given measured outputs.

    It counts the surrogate's own error, and keeps separate modes. It warns if no
    inputs explain the measurements.

    Parameters
    ----------
    model : estimator
        A fitted :class:`TangentSurrogate`, alone or at the end of a pipeline or search.
    observed : float, array-like of shape (m,) or (repeats, m), or dict
        The measured outputs, by position or name. NaN is not measured.
    noise : float, array-like of shape (m,), or dict
        The deviation of one measurement's error, in raw units.
    inputs : list, dict, multivariate distribution or table
        The prior, as in :func:`propagate_uncertainty`. Up to 100 features may vary.
    random_state : int, RandomState instance or None, default=None
        Seeds the samples.

    Returns
    -------
    result
        Its ``inputs`` has the median as ``.estimate``, and a 95% interval as ``.low``
        and ``.high``, each of shape (d,) and NaN for a category. ``samples`` is a table
        of 1,024 rows like X, which `suggest` takes as its candidates. Print it for a
        table, or call ``result.plot(ax=None)``.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.stats import uniform
    >>> from sktangent import TangentSurrogate, calibrate
    >>> X = np.linspace(0, 2, 8)[:, None]
    >>> model = TangentSurrogate(2, random_state=0).fit(X, X[:, 0] ** 2)
    >>> found = calibrate(model, 2.25, noise=0.03, inputs=[uniform(0, 2)])
    >>> found.inputs.estimate.round(1)
    array([1.5])
    """
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    space = UncertainInputs(model, inputs, None, rng)
    predictor, k = predictor_of(space.surrogate), space.n_sides
    names, m = output_labels_of(space.surrogate), len(predictor.outputs.scale)
    outputs, values, variances = _measurements(observed, noise, names, m)
    if k > _MAX_INPUTS:
        raise ValueError(
            f"inputs varies {k} features, and calibrate takes up to {_MAX_INPUTS}. "
            "Fix those that propagate_uncertainty shows to matter least."
        )
    patterns = _patterns(held_out_errors(space.surrogate)[:, outputs])
    likelihood = _Likelihood(space, predictor, outputs, values, variances, patterns)
    first = ndtri(sobol_points(k, _N_PARTICLES, rng).clip(1e-12, 1 - 1e-12))
    with one_scipy_thread():
        found = posterior_sample(likelihood.at, first, rng)
    least = (found.misfits + (found.z**2).sum(axis=1)).min()
    if least > stats.chi2.isf(_UNEXPLAINED, len(outputs) + k):
        warn(
            "No inputs that the prior allows explain observed: the best are off by "
            f"χ² = {least:.3g}, for {len(outputs)} measured output(s). Check its "
            "units, or widen noise or inputs."
        )
    samples = space.table(points := ndtr(rng.permutation(found.z)))
    space.warn_if_beyond(space.rows(points))
    return InputPosterior(
        _quantiles(samples, space.level_columns, len(space.labels)),
        samples,
        space.labels,
    )
