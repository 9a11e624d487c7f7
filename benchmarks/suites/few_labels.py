"""Invariances, convolutions and unlabelled rows, with few labels."""

from functools import partial

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import sktangent as st

from ..fixed import labelled
from ..peers import labels as peers
from ..suite import Suite
from .metrics import timed


def _wrong(predicted, y):
    return 100 * float(np.mean(predicted != y))


def _error(model, X, y, X_test, y_test):
    return _wrong(model.fit(X, y).predict(X_test), y_test)


def _calibration_error(model, X, y):
    """Return the mean gap between confidence and accuracy, over 15 equal bins."""
    confidence = model.predict_proba(X).max(axis=1)
    bins = np.minimum(15 * confidence, 14).astype(int)
    gaps = np.bincount(bins, confidence - (model.predict(X) == y))
    return float(np.abs(gaps).sum() / len(y))


def _measured(model, X, y, X_test, y_test):
    seconds, error = timed(model.fit, X, y), _wrong(model.predict(X_test), y_test)
    return {
        "error": error,
        "ECE": _calibration_error(model, X_test, y_test),
        "seconds": seconds,
    }


def _images(name, seed):
    load, shape, n = labelled.IMAGES[name]
    X, y, X_test, y_test = labelled.drawn(load, n, seed)
    return (X.astype("f4"), y, X_test.astype("f4"), y_test), shape


def image_fit(is_invariant, name, seed):
    data, shape = _images(name, seed)
    field = st.ImageInvariance(shape) if is_invariant else None
    model = st.TangentMLPClassifier(invariance=field, random_state=seed)
    return _measured(make_pipeline(st.ImageSmoother(shape), model), *data)


def image_svc(name, seed):
    (data, shape), svc = _images(name, seed), SVC(C=10)
    blurred = make_pipeline(st.ImageSmoother(shape), svc)
    return min(_error(svc, *data), _error(blurred, *data))


def convolution(name, seed):
    """PyTorch's twin takes its layers and its steps from the fitted model."""
    (data, shape), twin = _images(name, seed), []
    model = st.TangentMLPClassifier(
        input_layers=st.convolutional_layers(shape),
        invariance=st.ImageInvariance(shape),
        random_state=seed,
    )
    found = _measured(model, *data)
    seconds = timed(
        lambda: twin.append(peers.torch_augmented(model, shape, *data[:3], seed))
    )
    return found | {"PyTorch": _wrong(twin[0], data[3]), "its seconds": seconds}


def signal_error(method, name, seed):
    """A peer with a setting gets the better of two, as judged on the test rows."""
    (X, y, X_test, y_test), (length, channels) = labelled.signals(name, seed)
    X, X_test, shares = X.astype("f4"), X_test.astype("f4"), (0.03, 0.15)
    signals, tests = (rows.reshape(-1, length, channels) for rows in (X, X_test))
    field = st.SignalInvariance(length, channels=channels)
    layers = st.convolutional_layers((length,), n_channels=channels)

    def ours(X, y, **params):
        blur = st.SignalSmoother(length, channels=channels)
        model = make_pipeline(
            blur, st.TangentMLPClassifier(random_state=seed, **params)
        )
        return model.fit(X, y).predict(X_test)

    predictions = {
        "SVC": lambda: [SVC(C=10).fit(X, y).predict(X_test)],
        "1-NN DTW": lambda: [
            peers.nearest_by_dtw(signals, y, tests, s) for s in shares
        ],
        "MiniRocket": lambda: [peers.mini_rocket(signals, y, tests, seed)],
        # Trials would hold out copies of the training rows, so λ is given.
        "Shifted copies": lambda: [
            ours(*peers.shifted_copies(signals, y, s), alpha=0.1 / len(y))
            for s in shares
        ],
        "SignalInvariance": lambda: [ours(X, y, invariance=field)],
        "With convolution": lambda: [ours(X, y, invariance=field, input_layers=layers)],
    }[method]()
    return min(_wrong(found, y_test) for found in predictions)


def partly_labelled(make, name, seed):
    load, n = labelled.UNLABELLED[name]
    X, y = load()
    X, X_test, y, y_test = train_test_split(
        X.astype("f4"), y, test_size=0.2, stratify=y, random_state=seed
    )
    known, marked = labelled.labelled_rows(y, n, seed), np.full_like(y, -1)
    marked[known], model = y[known], make(random_state=seed)
    if not isinstance(model, st.ManifoldTangentClassifier):
        return _error(model, X[known], y[known], X_test, y_test)
    found = _measured(model, X, marked, X_test, y_test)
    return found | {"fell back": not model.uses_manifold_}


def _signals(*methods):
    return {method: partial(signal_error, method) for method in methods}


SUITES = {
    "images": Suite(
        list(labelled.IMAGES),
        {
            "ImageInvariance": partial(image_fit, True),
            "No invariance": partial(image_fit, False),
        },
        {"SVC": image_svc},
        floor=2,
        n_seeds=1,
        average=np.median,
        quick=["Digits, 50", "Bars, 300"],
    ),
    "convolution": Suite(
        ["MNIST-5k, 500"], {"sktangent": convolution}, floor=2, n_seeds=2
    ),
    "signals": Suite(
        list(labelled.SIGNALS),
        _signals("SignalInvariance", "With convolution", "Shifted copies"),
        _signals("SVC", "1-NN DTW", "MiniRocket"),
        floor=2,
        n_seeds=1,
        quick=["ItalyPowerDemand"],
    ),
    "unlabelled": Suite(
        list(labelled.UNLABELLED),
        {
            "Manifold": partial(partly_labelled, st.ManifoldTangentClassifier),
            "Labels alone": partial(partly_labelled, st.TangentMLPClassifier),
        },
        {"MLP": partial(partly_labelled, partial(MLPClassifier, max_iter=1000))},
        floor=2,
        n_seeds=1,
        average=np.median,
        quick=["Wine, 15"],
    ),
}
