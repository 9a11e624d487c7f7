"""Invariances, convolutions and unlabelled rows with few labels, beside peers."""

import time

import labelled
import numpy as np
import report
from label_peers import mini_rocket, nearest_by_dtw, shifted_copies, torch_augmented
from report import in_parallel, saved, table, timed
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from sktangent import (
    ImageInvariance,
    ImageSmoother,
    ManifoldTangentClassifier,
    SignalInvariance,
    SignalSmoother,
    TangentMLPClassifier,
    convolutional_layers,
)

# The draws of labelled rows. To save time, most sections take only the first.
DRAWS = (0, 1)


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
    """Return a model's error, its calibration error and the seconds of its fit."""
    seconds = timed(model.fit, X, y)
    error = _wrong(model.predict(X_test), y_test)
    return [error, _calibration_error(model, X_test, y_test), seconds]


def _report(title, header, function, names, draws, with_mean=False):
    found = in_parallel(function, names, draws).mean(axis=1)
    rows = [[name, *row] for name, row in zip(names, found, strict=True)]
    table(title, header, rows + [["Mean", *found.mean(axis=0)]] * with_mean)


def _images(name, seed):
    load, shape, n = labelled.IMAGES[name]
    X, y, X_test, y_test = labelled.drawn(load, n, seed)
    return (X.astype("f4"), y, X_test.astype("f4"), y_test), shape


@saved
def image_case(name, seed):
    data, shape = _images(name, seed)
    blur, svc = ImageSmoother(shape), SVC(C=10)
    plain = TangentMLPClassifier(random_state=seed)
    model = TangentMLPClassifier(invariance=ImageInvariance(shape), random_state=seed)
    return [
        min(_error(svc, *data), _error(make_pipeline(blur, svc), *data)),
        *_measured(make_pipeline(blur, plain), *data)[:2],
        *_measured(make_pipeline(blur, model), *data),
    ]


def images():
    header = ["Images, labels", "SVC", "No invariance", "Its ECE", "ImageInvariance"]
    title = "Images: test error (%). Targets: the SVC's, and an ECE under 0.03"
    _report(
        title, [*header, "Its ECE", "Seconds"], image_case, labelled.IMAGES, DRAWS[:1]
    )


@saved
def convolution_case(name, seed):
    data, shape = _images("MNIST-5k, 500", seed)
    model = TangentMLPClassifier(
        input_layers=convolutional_layers(shape),
        invariance=ImageInvariance(shape),
        random_state=seed,
    )
    found, start = _measured(model, *data), time.perf_counter()
    predicted = torch_augmented(model, shape, *data[:3], seed)
    return [_wrong(predicted, data[3]), time.perf_counter() - start, *found]


def convolution():
    header = ["Images, labels", "PyTorch", "Seconds", "sktangent", "Its ECE", "Seconds"]
    title = "Convolution: test error (%). Targets: 3.5 in 120 s, and PyTorch's"
    _report(title, header, convolution_case, ["MNIST-5k, 500"], DRAWS)


@saved
def signal_case(name, seed):
    (X, y, X_test, y_test), (length, channels) = labelled.signals(name, seed)
    data = X.astype("f4"), y, X_test.astype("f4"), y_test
    signals, tests = (rows.reshape(-1, length, channels) for rows in data[::2])
    blur = SignalSmoother(length, channels=channels)
    field = SignalInvariance(length, channels=channels)
    layers = convolutional_layers((length,), n_channels=channels)

    def error(*training, **params):
        model = TangentMLPClassifier(random_state=seed, **params)
        return _error(make_pipeline(blur, model), *training or data[:2], *data[2:])

    # A peer with a setting gets the better of two, as judged on the test rows.
    shares = 0.03, 0.15
    return [
        _error(SVC(C=10), *data),
        min(_wrong(nearest_by_dtw(signals, y, tests, s), y_test) for s in shares),
        _wrong(mini_rocket(signals, y, tests, seed), y_test),
        # Trials would hold out copies of the training rows, so λ is given.
        min(error(*shifted_copies(signals, y, s), alpha=0.1 / len(y)) for s in shares),
        error(invariance=field),
        error(invariance=field, input_layers=layers),
    ]


def signals():
    header = ["Signals", "SVC", "1-NN DTW", "MiniRocket", "Shifted copies"]
    header += ["SignalInvariance", "With convolution"]
    title = "Signals: test error (%). Target: below DTW and the copies in the mean"
    _report(title, header, signal_case, labelled.SIGNALS, DRAWS[:1], with_mean=True)


@saved
def manifold_case(name, seed):
    load, n = labelled.UNLABELLED[name]
    X, y = load()
    X, X_test, y, y_test = train_test_split(
        X.astype("f4"), y, test_size=0.2, stratify=y, random_state=seed
    )
    known, marked = labelled.labelled_rows(y, n, seed), np.full_like(y, -1)
    marked[known] = y[known]
    peers = [
        MLPClassifier(max_iter=1000, random_state=seed),
        TangentMLPClassifier(random_state=seed),
    ]
    model = ManifoldTangentClassifier(random_state=seed)
    error, _, seconds = _measured(model, X, marked, X_test, y_test)
    alone = [_error(peer, X[known], y[known], X_test, y_test) for peer in peers]
    return [*alone, error, float(not model.uses_manifold_), seconds]


def manifold():
    header = ["Data, labels", "MLP", "Labels alone", "Manifold", "Fell back", "Seconds"]
    title = "Unlabelled rows: test error (%). Targets: 8 on MNIST; labels alone + 2"
    _report(title, header, manifold_case, labelled.UNLABELLED, DRAWS[:1])


SECTIONS = {
    "images": images,
    "convolution": convolution,
    "signals": signals,
    "manifold": manifold,
}

if __name__ == "__main__":
    report.main(__doc__, SECTIONS)
