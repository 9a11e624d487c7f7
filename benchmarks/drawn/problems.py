"""A problem for each estimator, from nothing but a seed."""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from .functions import log_uniform
from .simulator import Simulator, latent_rows

N_TEST = 500
# The most values and derivatives, and cells of X, that one problem has.
MOST_OBSERVATIONS, MOST_CELLS = 12_000, 100_000
# Each kind, and how often it is drawn.
FUNCTIONS = {"waves": 3, "polynomial": 2, "power law": 2, "ODE": 2}
FUNCTIONS |= {"linear system": 2, "resonance": 1, "plane": 1}
FEATURES = {"none": 5, "kink": 1, "jump": 1, "peak": 1, "plateau": 1}
ROWS = {"space-filling": 3, "independent": 3, "skewed": 1, "decades": 1}
ROWS |= {"replicated": 1, "by specimen": 1, "trajectory": 1}
INVARIANCES = {"true invariance": 1, "false invariance": 1}
DERIVATIVES = {"none": 4, "all": 6, "some": 2, "biased": 1, "Monte Carlo": 1}
FAULTS = {"none": 5, "noise": 3, "varying noise": 1, "wrong value": 1, "wrong cell": 1}
FAULTS |= {"wrong row": 1, "wrong column": 1}


@dataclass(frozen=True)
class Problem:
    """Training rows, and the `truth` at new ones: values, probabilities or clean rows.

    There may be a `jacobian`, with NaN for what is unknown, or `directions` that are
    said to change nothing. An autoencoder's `n_code` is the rows' true dimension.
    """

    kinds: dict
    X: np.ndarray
    y: np.ndarray | None
    X_test: np.ndarray
    truth: np.ndarray
    jacobian: np.ndarray | None = None
    directions: np.ndarray | None = None
    n_code: int = 0

    def error(self, predicted):
        """Return the RMSE over the truth's deviation, with each output in its own."""
        squares = ((predicted.reshape(self.truth.shape) - self.truth) ** 2).mean(axis=0)
        variances = self.truth.var(axis=0)
        return np.sqrt(
            np.mean(squares / (variances.mean() if self.n_code else variances))
        )

    def divergence(self, probabilities, classes):
        """Return the root of the log loss beyond the truth's, over a constant's."""
        found, truth = np.zeros(self.truth.shape), self.truth.clip(1e-300)
        found[:, classes] = probabilities
        ours, constant = (
            np.sum(truth * np.log(truth / p.clip(1e-6))) for p in (found, truth.mean(0))
        )
        return np.sqrt(max(ours, 0) / constant)


def _pick(odds, rng):
    chances = np.array([*odds.values()])
    return [*odds][rng.choice(len(odds), p=chances / chances.sum())]


def _count(low, high, rng):
    return int(log_uniform(low, high + 1, rng))


def outline(estimator, seed):
    """Return a problem's kinds, its (n, d, m), and the generator that goes on."""
    rng = np.random.default_rng([zlib.crc32(estimator.encode()), seed])
    derivatives = {
        "classifier": {"none": 4} | INVARIANCES,
        "autoencoder": {"none": 1},
    }.get(estimator, DERIVATIVES | INVARIANCES)
    kinds = {"derivatives": _pick(derivatives, rng), "function": _pick(FUNCTIONS, rng)}
    has_partials = kinds["derivatives"] in DERIVATIVES.keys() - {"none"}
    # A path's derivative misses a jump, and a wrong column is one of partials.
    features = FEATURES | {"jump": int(kinds["derivatives"] != "Monte Carlo")}
    faults = FAULTS | {"wrong column": int(has_partials)}
    kinds |= {"feature": _pick(features, rng), "rows": _pick(ROWS, rng)}
    kinds["fault"] = _pick(faults, rng)
    is_single, is_invariant = rng.random() < 0.5, kinds["derivatives"] in INVARIANCES
    while True:
        n, d, m = _count(5, 5000, rng), _count(1 + is_invariant, 300, rng), 1
        if estimator == "classifier":
            n, m = max(n, 20), _count(2, 10, rng)
        elif estimator == "autoencoder":
            n, d, m = max(n, 20), _count(1, 6, rng), _count(8, 300, rng)
        elif not is_single:
            m = _count(2, 300, rng)
        size = n * m * (1 + (d if has_partials else is_invariant))
        most = (
            MOST_OBSERVATIONS if estimator in ("regressor", "surrogate") else MOST_CELLS
        )
        if size <= most and n * d <= MOST_CELLS:
            return kinds, (n, d, m), rng


def _noise(fault, z, groups, m, rng):
    """Return each row's deviation, and normal draws that a group shares."""
    sizes = np.full((len(z), 1), log_uniform(0.01, 0.5, rng) * ("noise" in fault))
    sizes *= 5 ** z[:, :1] / 2 if fault == "varying noise" else 1
    return sizes, rng.normal(size=(len(z), m))[groups]


def _spoil(fault, X, y, jacobian, rng):
    """Put one wrong entry, or a few failed runs, into the tables."""
    (n, d), row, j = X.shape, rng.integers(len(X)), rng.integers(y.shape[1])
    column, code = rng.integers(d), -999 * max(np.abs(y).max(), 1)
    if fault == "wrong value":
        y[row, j] += rng.choice([-1, 1]) * log_uniform(5, 100, rng) * y[:, j].std()
    elif fault == "wrong cell":
        X[row, column] = -999 * np.abs(X[:, column]).max()
    elif fault == "wrong column":
        jacobian[:, :, column] *= rng.choice([-1, 1000, np.pi / 180])
    elif fault == "wrong row":
        y[rows := rng.integers(n, size=1 + n // 100)] = code
        if jacobian is not None:
            jacobian[rows] = code


def _partials(kind, simulator, z, paths, sizes, rng):
    """Return the Jacobian as it is given, with noise of these relative sizes."""
    found = simulator.jacobian(z, paths)
    n, _, d = found.shape
    if kind == "biased":  # As of an adjoint with a frozen term.
        found *= (
            1
            + log_uniform(0.03, 0.3, rng) * np.sin(2 * z + rng.normal(size=d))[:, None]
        )
    found += (
        sizes[..., None] * np.abs(found).mean(axis=0) * rng.normal(size=found.shape)
    )
    if kind == "some":
        is_lost = rng.random([(n, 1, 1), (1, 1, d), (n, 1, d)][rng.integers(3)]) < 0.5
        is_lost.flat[0] = False
        found = np.where(is_lost, np.nan, found)
    return found


def drawn(estimator, seed):
    """Return a problem for the surrogate, regressor, classifier or autoencoder."""
    kinds, (n, d, m), rng = outline(estimator, seed)
    given, fault = kinds["derivatives"], kinds["fault"]
    is_invariant = given in INVARIANCES
    k = d if estimator == "autoencoder" else _count(1, min(d - is_invariant, 12), rng)
    simulator = Simulator(kinds, d, k, m, rng, given == "Monte Carlo", is_invariant)
    z, groups = latent_rows(kinds["rows"], n, d, rng)
    z_test, paths = (
        rng.uniform(-1, 1, (N_TEST, d)),
        rng.integers(len(simulator.shocks), size=n),
    )
    X, X_test = simulator.raw(z), simulator.raw(z_test)
    y, truth = simulator.values(z, paths), simulator.truth(z_test)
    sizes, draws = _noise(fault, z, groups, m, rng)
    directions = None
    if is_invariant:
        directions = simulator.directions(z, given == "true invariance", rng)
    if estimator == "classifier":
        sharpness = 0.3 / sizes.mean() + 1 if sizes.any() else 30
        y, truth = _classes(y, truth, sharpness, groups, rng)
        wrong = rng.integers(
            n, size={"wrong value": 1, "wrong row": n // 20}.get(fault, 0)
        )
        y[wrong] = rng.integers(m, size=len(wrong))
        y[:4] = y[:4] if np.sort(np.bincount(y, minlength=m))[-2] > 1 else [0, 1, 0, 1]
        if fault == "wrong cell":
            _spoil(fault, X, truth, None, rng)
        return Problem(kinds, X, y, X_test, truth, directions=directions)
    units, levels = log_uniform(1e-3, 1e4, rng, m), rng.choice([0, 3, 30]) * np.ones(m)
    if estimator == "autoencoder":
        units = units[0] * rng.lognormal(0, 0.5, m)
        y, truth = (y + sizes * draws + levels) * units, (truth + levels) * units
        new = truth + sizes.mean() * units * rng.normal(size=truth.shape)
        _spoil(fault, y, y, None, rng)
        return Problem(kinds, y, None, new, truth, n_code=d)
    jacobian = None
    if given != "none" and not is_invariant:
        jacobian = _partials(given, simulator, z, paths, sizes, rng) * units[:, None]
    y, truth = (y + sizes * draws + levels) * units, (truth + levels) * units
    _spoil(fault, X, y, jacobian, rng)
    return Problem(kinds, X, y, X_test, truth, jacobian, directions)


def _classes(y, truth, sharpness, groups, rng):
    """Return labels, and true probabilities. A class is an output, or a band of one."""
    m = y.shape[1]
    if rng.random() < 0.5:
        edges = np.quantile(truth[:, 0], np.cumsum(rng.dirichlet(np.full(m, 3)))[:-1])
        y, truth = (
            np.c_[0 * a[:, 0], (a[:, :1] - edges).cumsum(axis=1)] for a in (y, truth)
        )
    else:  # Outputs may all be alike, so each gets a sign of its own.
        signs = rng.normal(size=(m, m))
        y, truth = y @ signs / m**0.5, truth @ signs / m**0.5
    labels = (sharpness * y + rng.gumbel(size=y.shape)[groups]).argmax(axis=1)
    return labels, softmax(sharpness * truth, axis=1)
