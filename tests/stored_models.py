"""Write what users can store, in the current format, for later versions to open.

Run it once for each format, on the oldest supported NumPy: every later NumPy reads its
pickles, but not the other way round. It never replaces a file.
"""

import copy
import operator
import pickle
from functools import cache
from pathlib import Path
from zipfile import ZIP_DEFLATED

import matplotlib.pyplot as plt
import numpy as np
import skops.io
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from support import KINDS, RolledTranspose, Sine, response, small

from sktangent import (
    AutoencoderDetector,
    DifferentialPCA,
    ImageInvariance,
    ImageSmoother,
    ImageTangentDisplay,
    ManifoldTangentClassifier,
    ParityDisplay,
    ReconstructionDisplay,
    SensitivityDisplay,
    SignalInvariance,
    SignalSmoother,
    SpectrumDisplay,
    TangentMLPClassifier,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
    TrainingCurveDisplay,
    TransformationInvariance,
    check_derivatives,
    make_tangent_pipeline,
    make_tangent_scorer,
)
from sktangent.engine import (
    Affine,
    AveragePooling,
    Convolution,
    Identity,
    Logistic,
    Network,
    Ramp,
    Recurrent,
    Reshape,
    Softmax,
    Softplus,
    Subspace,
    Tanh,
    Tied,
)

FOLDER = Path(__file__).parent / "stored"
X = (np.arange(120).reshape(30, 4) * 37 % 101) / 100
y = np.sin(X).sum(axis=1)
LABELS = np.array(["low", "middle", "high"], object)[np.digitize(y, [1.7, 2])]
# Text, a gap, and a column that float32 cannot resolve: each is hashed in its own way.
MIXED = np.array(
    [["a", 1e9 + 1, 0.1], ["b", 1e9 + 2, np.nan], ["a", 1e9, -0.0]], object
)

WIDE = np.c_[X[:, 0] > 0.5, np.sin(X @ np.arange(520).reshape(4, 130) / 99)][:12]


def gradients():
    return Tangents.from_jacobian(X, y, np.cos(X))


def fitted_models():
    classifier = small(TangentMLPClassifier, invariance=ImageInvariance((2, 2)))
    autoencoder = small(TiedAutoencoder, contraction=0.1, loss="log_loss")
    manifold = ManifoldTangentClassifier(autoencoder, small(TangentMLPClassifier))
    layered = small(TangentMLPClassifier, input_layers=[Affine(3), Tanh()])
    regressor = small(solver="lbfgs", max_iter=100)
    surrogate = TangentSurrogate(2, hidden_layer_sizes=(6,), random_state=0)
    reduced = make_tangent_pipeline(DifferentialPCA(2), small())
    front = [Reshape((4, 1)), Convolution(2, 2, padding="same"), AveragePooling(2)]
    back = [Recurrent(2), Subspace(Affine(2), pattern=[np.eye(2, dtype=bool), 0])]
    signals = make_tangent_pipeline(
        SignalSmoother(4),
        small(
            TangentMLPClassifier,
            input_layers=front + back,
            invariance=[SignalInvariance(4, method="both")],
        ),
    )
    masked = small(TiedAutoencoder, input_layers=front, missing="mask", corruption=0.1)
    # Under noise, both kinds of member keep a weight and rounding is not amplified.
    noisy = y + 0.05 * np.cos(np.arange(30) ** 2)
    of_noisy = Tangents.from_jacobian(X, noisy, np.cos(X) + 0.05 * np.sin(1e3 * X))
    return {
        "regressor": regressor.fit(X, y, tangents=gradients()),
        "classifier": layered.fit(X, LABELS),
        "multilabel": small(TangentMLPClassifier, solver="sgd").fit(X, X > 0.5),
        "autoencoder": autoencoder.fit(X.astype(np.float32)),
        "manifold": manifold.fit(X, np.where(np.arange(30) < 20, LABELS, -1)),
        "pipeline": make_tangent_pipeline(ImageSmoother((2, 2)), classifier).fit(
            X, LABELS
        ),
        "stream": small(batch_size=4).partial_fit(X * [1, 1, 0, 1], y),
        "chosen": small(solver="auto", max_iter=100).fit(X, y, tangents=gradients()),
        "newton": small(solver="gauss-newton", max_iter=20).fit(
            X, y, tangents=gradients()
        ),
        "surrogate": surrogate.fit(X, noisy, tangents=of_noisy),
        "reduced": reduced.fit(X, y, tangents=gradients()),
        "signals": signals.fit(X, LABELS),
        "frozen": small(input_layers=regressor.frozen_layers()).fit(X, y),
        "masked": masked.fit(np.where(X < 0.1, np.nan, X)),
    }


def answers(model):
    found = response(model)(X[:5]), model.predict_jacobian(X[:5])
    if isinstance(model, TangentSurrogate):
        pool = X[::-1] * 0.9
        return *found, model.predict(pool, True)[1], model.suggest(candidates=pool)
    if getattr(model, "missing", None) == "mask":
        return (
            *found,
            model.impute(np.where(X < 0.2, np.nan, X)),
            model.score_samples(X),
        )
    return found


def public_attributes(model):
    return {name for name in vars(model) if not name.startswith("_")}


def resumed(name, model):
    """Return the answers after a warm start, and after a partial_fit beyond that."""
    network, rows = model, X
    if name == "surrogate":
        tangents = Tangents.from_jacobian(X, y, np.cos(X) + 0.05 * np.sin(1e3 * X))
        return [
            model.set_params(warm_start=True).fit(X, y, tangents=tangents).predict(X)
        ]
    if name == "reduced":
        model[-1].set_params(warm_start=True, max_iter=2)
        return answers(model.fit(X, y, tangents=gradients()))
    if name in ("pipeline", "signals"):
        network, rows = model[-1], model[0].transform(X)
    elif name == "manifold":
        network, rows = model.classifier_, model.autoencoder_.transform(X)
    is_real = name in ("regressor", "stream", "chosen", "newton", "frozen")
    data = rows, y if is_real else X > 0.5 if name == "multilabel" else LABELS
    tangents = gradients() if is_real else None
    network.set_params(warm_start=True, max_iter=2).fit(*data, tangents=tangents)
    warm = answers(model)
    network.set_params(
        solver=network.solver if network.solver in ("adam", "sgd") else "auto"
    )
    network.partial_fit(*data, tangents=tangents)
    return [*warm, *answers(model), np.array(network.loss_curve_)]


@cache
def other_objects():
    scorer = make_tangent_scorer(gradients())
    search = GridSearchCV(small(), {"mu": [0, 1]}, scoring=scorer, cv=2)
    ragged = [np.eye(3)[:count] for count in (2, 0, 1)]
    wrong = Tangents.from_jacobian(X, y, np.cos(X) * [1, -1, 1, 1])
    curves, pca = small().fit(X, y), DifferentialPCA().fit(X, y, gradients())
    return {
        "tangents": gradients(),
        "directions": Tangents(MIXED, ragged, [[1, 2], [], [3]], y=[1, 2, 3]),
        "scorer": scorer,
        "search": search.fit(X, y, tangents=gradients()),
        "images": ImageInvariance((2, 2), ["rotation", "thickness"], reach=0.5),
        "transformation": TransformationInvariance(operator.add, reach=2),
        "report": check_derivatives(X, y, wrong),
        "network": Network([Affine(3), Tanh(), Tied(4, 0)], (4,)),
        "activations": Network(
            [Affine(3), Softplus(), Ramp(), Logistic(), Identity(), Softmax()], (4,)
        ),
        "unfitted": [kind() for kind in (*KINDS, TangentSurrogate, DifferentialPCA)],
        "variants": variants(),
        "displays": [
            ParityDisplay(y, y + 1, X, X + 1),
            SensitivityDisplay(X[0], list("abcd")),
            ReconstructionDisplay(X, list("abcd")),
            ImageTangentDisplay(
                X[0].reshape(2, 2, 1), X[:2].reshape(2, 2, 2, 1), ["a", "b"]
            ),
            TrainingCurveDisplay(curves.loss_terms_),
            SpectrumDisplay(pca.explained_variance_ratio_, 2),
        ],
        "surrogates": surrogates(),
        "detector": AutoencoderDetector(small(TiedAutoencoder), random_state=0).fit(X),
        "sketch": small(TiedAutoencoder).partial_fit(X[:9]).partial_fit(X[9:20]),
    }


def variants():
    """Return fitted models whose states take forms that `fitted_models` lacks."""
    noise = np.cos(np.arange(30) ** 2)
    both = np.c_[
        y + 0.1 * noise, np.where(np.arange(30) % 7, X[:, 0] - 0.1 * noise, np.nan)
    ]
    noisy, rng = both[:, 0], np.random.default_rng(0)
    spots = rng.uniform(-2, 2, (120, 4))
    end = spots.mean(axis=1) + 0.5 * rng.standard_normal(120)
    paths = Tangents.from_jacobian(spots, end.clip(0), np.tile(end[:, None] > 0, 4) / 4)
    tied = small(TiedAutoencoder, activation=Sine(), tying=RolledTranspose())
    streamed = small(TangentMLPClassifier, class_weight={"low": 2})
    # A discrepancy, a kink and a noise that varies.
    a, b = rng.uniform(size=(2, 60))
    rows = np.c_[a, b, 0.3 + 0.01 * a * b, 0.5 + 0.01 * a]
    odd = np.c_[1.2 * a + b**2, abs(a - 0.5), b + 0.01 * 30**a * rng.normal(size=60)]
    slopes = np.zeros((60, 3, 4))
    slopes[:, 0, :2], slopes[:, 1, 0] = np.c_[a**0, 2 * b], np.sign(a - 0.5)
    slopes[:, 2] = [0, 1, 0, 0] + 0.01 * 30 ** a[:, None] * rng.normal(size=(60, 4))
    return [
        TangentSurrogate(hidden_layer_sizes=(4,), random_state=0).fit(X, both),
        TangentSurrogate(3, hidden_layer_sizes=(4,), random_state=0).fit(
            spots, end.clip(0), tangents=paths
        ),
        tied.fit(X),
        small(loss="absolute_error", output_activation="softplus").fit(X, y),
        small(early_stopping=True).fit(X, np.c_[y, -y]),
        streamed.partial_fit(X, LABELS, classes=LABELS),
        small(TiedAutoencoder, contraction="auto").partial_fit(X),
        small(loss="poisson", outliers="keep", solver="auto").fit(X, np.round(3 * y)),
        small(TangentMLPClassifier, solver="auto").fit(X, LABELS),
        TangentSurrogate(1, random_state=0).fit(10 ** (6 * X - 6), noisy),
        TangentSurrogate(1, hidden_layer_sizes=(8,), random_state=0).fit(
            rows, odd, tangents=Tangents.from_jacobian(rows, odd, slopes)
        ),
        small(monotonic_cst=[1, 0, 1, 0], convex_cst=[0, -1, 0, 0]).fit(X, y),
        small(TangentMLPClassifier).fit(X, y > 1.8, logits=9 * (y - 1.8)),
        small().fit(10 ** (6 * X - 6), y),
        small(categorical_features=[0]).fit(
            np.tile(np.where(X < 0.1, np.nan, X), (2, 1)) + np.c_[0:60] // 30,
            np.tile(y, 2),
        ),
        small(loss="quantile", quantile=[0.1, 0.9]).fit(X, noisy),
    ]


def surrogates():
    """Return one of many inputs and a category, one of a field, and a monotone one."""
    noise, quick = np.cos(np.arange(12) ** 2), {"random_state": 0}
    field = np.outer(y[:12], np.linspace(1, 2, 70)) + np.outer(noise, np.arange(70) % 2)
    known = {"monotonic_cst": [0, 0, 1, 0], "output_bounds": (0.5, None)}
    slopes = Tangents.from_jacobian(WIDE, y[:12], np.cos(3 * WIDE) / 50)
    return [
        TangentSurrogate(2, categorical_features=[0], **quick).fit(
            WIDE, y[:12], tangents=slopes
        ),
        TangentSurrogate(2, **quick).fit(X[:12], field),
        TangentSurrogate(1, hidden_layer_sizes=(4,), **known, **quick).fit(
            X[:12], X[:12, 0] + noise**2
        ),
    ]


def behaviour(name, thing, model):
    """Return what one of the other objects does. `model` is a fitted regressor."""
    if name in ("tangents", "directions"):
        # Rows are checked against the stored hashes, so these fail if the hash changes.
        data = (X, y) if name == "tangents" else (MIXED, [1, 2, 3])
        thing._check_made_for(*data)
        return [thing.targets, thing[1:].shape, thing.weights is None]
    if name == "scorer":
        return [thing(model, X[5:20], y[5:20])]
    if name == "search":
        scores = thing.cv_results_["mean_test_score"]
        return [thing.predict(X), thing.score(X, y), thing.best_params_["mu"], scores]
    if name == "report":
        factors = [suspect.factor for suspect in thing.suspects]
        return [
            thing.factors,
            thing.standard_errors,
            factors,
            list(str(thing).encode()),
        ]
    if name == "unfitted":
        return [[len(clone(one).get_params()) > 0 for one in thing]]
    if name == "surrogates":
        pairs = zip(thing, [0.9 ** (WIDE % 1 > 0) * WIDE, X[20:], X[20:]], strict=True)
        return [answer for one, rows in pairs for answer in one.predict(rows, True)]
    if name == "detector":
        return [thing.decision_function(np.where(X < 0.1, np.nan, X[::-1]))]
    if name == "sketch":
        return [copy.deepcopy(thing).partial_fit(X[20:]).predict(X)]
    if name == "variants":
        return [answer for model in thing for answer in answers(model)]
    if name == "displays":
        counts = [len(copy.deepcopy(one).plot().figure_.axes) for one in thing]
        plt.close("all")
        return counts
    if name in ("network", "activations"):
        return [thing.value(thing.unpack(np.cos(np.arange(thing.n_parameters))), X)]
    return [thing(X)]


def write():
    version = small().__getstate__()["_format_version"]

    def path(name, suffix="pickle"):
        return FOLDER / f"format-{version}-{name}.{suffix}"

    def add(name, *content):
        if not path(name).exists():
            path(name).write_bytes(pickle.dumps(content, 4))

    def stored(name):
        return pickle.loads(path(name).read_bytes())[0]

    for name, model in (models := fitted_models()).items():
        add(name, model, answers(model), public_attributes(model))
    add("resumed", {name: resumed(name, stored(name)) for name in models})
    for name, thing in other_objects().items():
        add(name, thing, behaviour(name, thing, stored("regressor")))
    if not path("models", "skops").exists():
        models = {name: stored(name) for name in models}
        skops.io.dump(models, path("models", "skops"), compression=ZIP_DEFLATED)


if __name__ == "__main__":
    write()
