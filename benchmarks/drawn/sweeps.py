"""Problems of which one size grows, and all else stays."""

import numpy as np

from .problems import N_TEST, Problem


def _rows(n, d, seed):
    """Return n rows and the new ones. A larger table contains a smaller."""
    columns = [
        np.random.default_rng([seed, j]).uniform(size=N_TEST + n) for j in range(d)
    ]
    return np.transpose(columns)


def _split(X, y, jacobian=None, **more):
    given = None if jacobian is None else jacobian[N_TEST:]
    return Problem({}, X[N_TEST:], y[N_TEST:], X[:N_TEST], y[:N_TEST], given, **more)


def friedman(n, d, seed, has_gradients=False):
    """Five inputs matter, and the others are idle."""
    X = _rows(n, d, seed)
    (a, b, c, e, f), slopes = X[:, :5].T, np.zeros((len(X), 1, d))
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * e + 5 * f
    wave = 10 * np.pi * np.cos(np.pi * a * b)
    slopes[:, 0, :5] = np.c_[wave * b, wave * a, 40 * c - 20, 10 + 0 * e, 5 + 0 * f]
    return _split(X, y[:, None], slopes if has_gradients else None)


def ridge(d, seed, wrong_unit=1):
    """Thirty runs of a curve along one direction, with gradients."""
    X, w = (
        2 * _rows(30, d, seed) - 1,
        np.random.default_rng(seed).normal(size=d) / d**0.5,
    )
    slopes = (np.cos(X @ w) + 2)[:, None, None] * w
    slopes[..., 0] *= wrong_unit
    return _split(X, np.c_[np.sin(X @ w) + 2 * X @ w], slopes)


def field(m, seed):
    """Forty runs of a travelling wave in m cells, of which one is wild."""
    X, s = _rows(40, 3, seed), np.linspace(0, 1, m)
    y = np.sin(3 * X[:, :1] + 4 * s) + X[:, 1:2] * s + X[:, 2:] * s**2
    y[N_TEST + 5, m // 5] = 30
    return _split(X, y)


def spectra(d, seed):
    """A hundred noisy rows of d columns that five factors drive."""
    rng = np.random.default_rng(seed)
    factors, noise = rng.normal(size=(N_TEST + 100, 5)), 0.5 * rng.normal(size=(100, 1))
    X = factors @ rng.normal(size=(5, d)) + rng.normal(size=(len(factors), d))
    y = factors[:, :1].copy()
    y[N_TEST:] += noise
    return _split(X, y)


def two_classes(n, seed):
    values = friedman(n, 10, seed)
    chance, truth = (1 / (1 + np.exp(14 - y[:, 0])) for y in (values.y, values.truth))
    labels = 1 * (np.random.default_rng(seed).random(n) < chance)
    return Problem({}, values.X, labels, values.X_test, np.c_[1 - truth, truth])


def sheet(n, seed):
    """A curved surface in twenty columns."""
    rng = np.random.default_rng(seed)
    X = np.sin(_rows(n, 2, seed) @ rng.normal(0, 2, (2, 20)) + rng.uniform(0, 7, 20))
    return Problem({}, X[N_TEST:], None, X[:N_TEST], X[:N_TEST], n_code=2)


def sizes(first, last):
    """Return sizes that grow by a third."""
    return (
        (first * (4 / 3) ** np.arange(np.log(last / first) / np.log(4 / 3)))
        .round()
        .astype(int)
        .tolist()
    )


# Each has its estimator, its sizes, and the problem of a size and a seed.
SWEEPS = {
    "surrogate: inputs, values alone": (
        "surrogate",
        sizes(40, 300),
        lambda d, s: friedman(200, d, s),
    ),
    "surrogate: inputs, with gradients": ("surrogate", sizes(15, 200), ridge),
    "surrogate: inputs, one partial in a wrong unit": (
        "surrogate",
        sizes(25, 120),
        lambda d, s: ridge(d, s, 1000),
    ),
    "surrogate: outputs, one wild cell": ("surrogate", sizes(20, 150), field),
    "surrogate: rows, with gradients": (
        "surrogate",
        sizes(40, 1000),
        lambda n, s: friedman(n, 5, s, True),
    ),
    "regressor: rows, exact values": (
        "regressor",
        sizes(500, 7000),
        lambda n, s: friedman(n, 5, s),
    ),
    "regressor: inputs, noisy values": ("regressor", sizes(350, 1400), spectra),
    "classifier: rows": ("classifier", sizes(1000, 10_000), two_classes),
    "autoencoder: rows": ("autoencoder", sizes(300, 4000), sheet),
}
