"""One job for each kind of model that a fit can end in, and what the model answers.

`python tests/stored_kinds.py` stores them in the current format, as `stored_models.py`
does for the estimators and their layers. It never replaces a file.
"""

import lzma
import pickle
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse
from stored_models import FOLDER
from support import response, small

from sktangent import (
    DifferentialPCA,
    ImageInvariance,
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
    make_tangent_pipeline,
)

N_NEW = 6
JOBS = {}


class Job(NamedTuple):
    """An estimator, its training data, and new rows to ask it about."""

    model: Any
    X: Any
    y: Any
    new: Any
    params: dict

    def fit(self, model):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Some data are odd on purpose.
            return model.fit(self.X, self.y, **self.params)


def job(function):
    JOBS[function.__name__] = lambda: function(np.random.default_rng(0))


def of(model, rows, y, jacobian=None, **params):
    """Return the job whose first rows are new, and whose others train."""
    X, y = rows[N_NEW:], None if y is None else y[N_NEW:]
    params = {name: value[N_NEW:] for name, value in params.items()}
    if jacobian is not None:
        params["tangents"] = Tangents.from_jacobian(X, y, jacobian[N_NEW:])
    return Job(model, X, y, rows[:N_NEW], params)


def surrogate(n_members=2, **params):
    return TangentSurrogate(n_members, random_state=0, **params)


def ridge(rng, n, d):
    """Return rows, a function of one direction, and its gradients."""
    X, w = rng.uniform(-1, 1, (n + N_NEW, d)), rng.normal(size=d) / d**0.5
    return X, np.sin(2 * X @ w) + X @ w, (2 * np.cos(2 * X @ w) + 1)[:, None] * w


def noise(rng, like, size=0.05):
    return like + size * rng.standard_normal(like.shape)


def waves(rng, n, m):
    """Return three parameters, a field of m cells, and its Jacobian."""
    X, z = rng.uniform(size=(n + N_NEW, 3)), np.linspace(0, 1, m)
    phase, ones = 3 * X[:, :1] + 4 * z, np.ones((len(X), 1))
    jacobian = np.stack([3 * np.cos(phase), ones * z, ones * z**2], axis=2)
    return X, 2 + np.sin(phase) + X[:, 1:2] * z + X[:, 2:] * z**2, jacobian


def materials(rng):
    """Return the columns of a table with categories, and its values."""
    x, count, code = rng.uniform(size=24), rng.integers(1, 5, 24), np.arange(24) % 3
    metal = np.array(["steel", "tin", "zinc"])[code].tolist()
    return x, count, metal, noise(rng, np.sin(3 * x) + 0.2 * count + code, 0.02)


@job
def exact(rng):
    return of(surrogate("auto"), *ridge(rng, 12, 2))


@job
def noisy(rng):
    X, y, _ = ridge(rng, 40, 3)
    return of(surrogate(6), X, noise(rng, y, 0.2))


@job
def rough(rng):
    X = rng.uniform(size=(56, 1))
    return of(surrogate(6), X, np.sqrt(abs(np.sin(5 * X[:, 0]))))


@job
def plane(rng):
    X = rng.normal(size=(36, 4))
    return of(surrogate(), X, noise(rng, X @ [1, 2, 0, -1], 1))


@job
def one_column(rng):
    X, y, _ = ridge(rng, 15, 2)
    return of(surrogate(), X, noise(rng, y)[:, None])


@job
def one_run(rng):
    return of(surrogate(), *ridge(rng, 1, 2))


@job
def weighted_with_failures(rng):
    X, y, slopes = ridge(rng, 30, 2)
    y, slopes = noise(rng, y), noise(rng, slopes)
    y[10], y[11], slopes[11], slopes[12, 0] = -999, np.nan, np.nan, np.nan
    return of(surrogate(), X, y, slopes, sample_weight=1.0 + np.arange(36) % 3)


@job
def directional(rng):
    X, y, slopes = ridge(rng, 20, 3)
    v, y = rng.normal(size=(len(X), 1, 3)), noise(rng, y)
    along = noise(rng, (v @ slopes[..., None])[..., 0])
    return of(surrogate(), X, y, tangents=Tangents(X, v, along, y=y))


@job
def invariant(rng):
    X = rng.uniform(-1, 1, (26, 2))
    turns = (X[:, ::-1] * [-0.1, 0.1])[:, None]
    y = noise(rng, np.cos((X**2).sum(axis=1)), 0.02)
    return of(surrogate(), X, y, tangents=Tangents(X, turns))


@job
def kinked(rng):
    X = rng.uniform(size=(46, 2))
    slopes = np.c_[np.sign(X[:, 0] - 0.5), np.full(46, 0.3)]
    return of(surrogate(), X, abs(X[:, 0] - 0.5) + 0.3 * X[:, 1], slopes)


@job
def jumping(rng):
    X = rng.uniform(size=(46, 2))
    return of(surrogate(), X, (X[:, 0] > 0.5) + X @ [0.2, 0.3], 0 * X + [0.2, 0.3])


@job
def biased(rng):
    X, y, slopes = ridge(rng, 30, 2)
    return of(surrogate(), X, 1.3 * y + 0.3 * X[:, 0] ** 2, slopes)


@job
def varying_noise(rng):
    X = rng.uniform(size=(156, 1))
    return of(surrogate(), X, noise(rng, np.sin(4 * X[:, 0]), 0.01 * 50 ** X[:, 0]))


@job
def monte_carlo(rng):
    X = rng.uniform(-2, 2, (206, 4))
    end = noise(rng, X.mean(axis=1), 0.5)
    model = surrogate(3, hidden_layer_sizes=(6,))
    return of(model, X, end.clip(0), np.tile(end[:, None] > 0, 4) / 4)


@job
def decades(rng):
    X = np.c_[10 ** rng.uniform(-6, 0, 30), rng.uniform(size=30)]
    return of(surrogate(), X, noise(rng, np.log(X[:, 0]) + X[:, 1]))


@job
def two_fidelities(rng):
    X, y, _ = ridge(rng, 30, 2)
    expensive = np.where(np.arange(36) % 4, np.nan, 1.5 * y + X[:, 0])
    return of(
        surrogate(), X, pd.DataFrame({"cheap": noise(rng, y), "expensive": expensive})
    )


@job
def wide(rng):
    return of(surrogate("auto"), *ridge(rng, 12, 70))


@job
def wide_values(rng):
    X, y, _ = ridge(rng, 20, 130)
    return of(surrogate("auto"), X, np.c_[y, np.exp(X[:, 0])])


@job
def wide_directional(rng):
    X, y, slopes = ridge(rng, 12, 130)
    v = rng.normal(size=(1, 2, 130))
    return of(surrogate(), X, y, tangents=Tangents(X, v, slopes @ v[0].T, y=y))


@job
def wide_network(rng):
    X, w = rng.uniform(-1, 1, (66, 66)), rng.normal(size=(66, 2)) / 4
    z = X @ w
    return of(surrogate(4), X, z.clip(0).sum(axis=1), (z > 0) @ w.T)


@job
def wide_bounded(rng):
    X, y, _ = ridge(rng, 12, 130)
    return of(surrogate(1, output_bounds=(-0.5, None)), X, y)


@job
def field(rng):
    X, y, _ = waves(rng, 14, 70)
    y[8, 3] = np.nan
    return of(surrogate("auto"), X, noise(rng, y, 0.01))


@job
def field_with_jacobians(rng):
    X, y, jacobian = waves(rng, 10, 18)
    return of(surrogate("auto"), X, noise(rng, y, 0.01), noise(rng, jacobian, 0.01))


@job
def unrelated_outputs(rng):
    X, mixture = rng.uniform(-1, 1, (26, 4)), rng.normal(size=(4, 18))
    phase = 3 * X @ mixture
    return of(surrogate(), X, np.sin(phase), 3 * np.cos(phase)[..., None] * mixture.T)


@job
def pandas_categories(rng):
    x, count, metal, y = materials(rng)
    size = pd.cut(np.arange(24) % 2, [-1, 0, 1])
    X = pd.DataFrame({"x": x, "count": count, "metal": pd.Categorical(metal)})
    return of(surrogate(), X.assign(size=size), pd.Series(y, name="sag"))


@job
def polars_categories(rng):
    x, count, metal, y = materials(rng)
    metal = pl.Series(metal, dtype=pl.Enum(["zinc", "tin", "steel"]))
    return of(surrogate(), pl.DataFrame({"x": x, "count": count, "metal": metal}), y)


@job
def arrow_categories(rng):
    x, count, metal, y = materials(rng)
    X = pa.table({"x": x, "count": count, "metal": pa.array(metal).dictionary_encode()})
    return of(surrogate(), X, y)


@job
def numbered_categories(rng):
    x, count, _, y = materials(rng)
    slopes = noise(rng, np.c_[3 * np.cos(3 * x), 0 * x])
    return of(surrogate(categorical_features=[1]), np.c_[x, 10 * count], y, slopes)


@job
def monotone(rng):
    X = rng.uniform(size=(26, 2))
    y = noise(rng, np.tanh(12 * X[:, 0] - 6) + X[:, 1], 0.1)
    return of(surrogate(monotonic_cst=[1, 0]), X, y)


@job
def convex_and_bounded(rng):
    X = rng.uniform(size=(26, 1))
    y = noise(rng, np.c_[(X - 0.5).clip(0), np.sin(3 * X)], 0.02)
    return of(surrogate(convex_cst={0: [1]}, output_bounds={0: (0, None)}), X, y)


@job
def warmed(rng):
    X, y, _ = ridge(rng, 22, 2)
    y = noise(rng, y)
    model = of(None, X[:-2], y[:-2]).fit(surrogate(warm_start=True))
    return of(model, X, y)


@job
def projected(rng):
    return of(make_tangent_pipeline(DifferentialPCA(1), surrogate()), *ridge(rng, 9, 5))


@job
def regressor_by_evidence(rng):
    return of(TangentMLPRegressor(random_state=0), *ridge(rng, 15, 2))


@job
def regressor_by_blend(rng):
    X, y, _ = ridge(rng, 150, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"], dtype="float32")
    return of(TangentMLPRegressor(random_state=0), frame, noise(rng, y, 0.5))


@job
def regressor_as_plane(rng):
    X, w = rng.normal(size=(16, 160)), rng.normal(size=160)
    return of(TangentMLPRegressor((8, 8), random_state=0), X, X @ w, 0 * X + w)


@job
def regressor_of_sparse_rows(rng):
    X, y, _ = ridge(rng, 40, 5)
    return of(small(), sparse.csr_matrix(X.clip(0)), y)


@job
def classifier_with_steps(rng):
    X, field = rng.uniform(size=(36, 16)), ImageInvariance((4, 4), method="steps")
    model = small(TangentMLPClassifier, invariance=field)
    return of(model, X, X.mean(axis=1) > 0.5)


@job
def monotone_classifier(rng):
    X, y, _ = ridge(rng, 40, 2)
    return of(small(TangentMLPClassifier, monotonic_cst=[1, 0]), X, y > 0)


@job
def labels_alone(rng):
    X = rng.normal(size=(126, 8))
    coder, student = small(TiedAutoencoder), TangentMLPClassifier((8,))
    model = ManifoldTangentClassifier(coder, student, random_state=0)
    return of(model, X, np.where(np.arange(126) < 66, X[:, 0] > 0, -1))


@job
def autoencoder_at_pca(rng):
    X = noise(rng, rng.normal(size=(66, 2)) @ rng.normal(size=(2, 6)))
    return of(TiedAutoencoder((8, 2), random_state=0), X, None)


def answers(model, new):
    """Return all that a fitted model says about new rows, by name."""
    found = {"value": response(model)(new), "jacobian": model.predict_jacobian(new)}
    if hasattr(model, "sample_y"):
        found["std"] = model.predict(new, return_std=True)[1]
        found["jacobian std"] = model.predict_jacobian(new[:2], return_std=True)[1]
    if isinstance(model, TangentSurrogate):
        found["noise"] = model.predict_noise(new)
        found["covariance"] = model.predict(new[:3], return_cov=True)[1]
        for name in ("expected_error_", "outliers_", "held_out_prediction_"):
            found[name] = getattr(model, name)
    if hasattr(model, "predict_hessian") and found["jacobian"].shape[-1] < 20:
        found["hessian"] = model.predict_hessian(new[:1])
    return found


def path_of(version, name):
    return FOLDER / f"format-{version}-kinds" / f"{name}.pickle.xz"


def stored(version, name):
    """Return a stored model, and its answers when it was stored."""
    return pickle.loads(lzma.decompress(path_of(version, name).read_bytes()))


def write():
    version = small().__getstate__()["_format_version"]
    for name, make in JOBS.items():
        if not (path := path_of(version, name)).exists():
            path.parent.mkdir(exist_ok=True)
            found = make()
            model = found.fit(found.model)
            content = pickle.dumps((model, answers(model, found.new)), 4)
            path.write_bytes(lzma.compress(content))


if __name__ == "__main__":
    write()
