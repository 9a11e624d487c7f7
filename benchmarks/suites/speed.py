"""Time beside the peers. Each figure comes from a process with so many threads."""

import itertools
import os
import time
import timeit
import warnings
from functools import partial
from unittest import mock

import numpy as np
from sklearn.neural_network import MLPRegressor

import sktangent as st

from ..fixed.cases import CASES
from ..peers.gradients import exact_process
from ..peers.soap import jax_soap
from ..peers.trainers import TRAINERS, WORKLOADS
from ..suite import Suite
from .metrics import in_process, timed
from .surrogates import default_fit, default_surrogate

REPEATS, WHOLE_FIT = 3, 200


def _epoch(who, name, dtype):
    """Return a library's milliseconds an epoch, without set-up or compilation."""
    warnings.simplefilter("ignore")
    work = WORKLOADS[name]
    if not (train := TRAINERS[who](work, *work.data(dtype))):
        return None
    train(1)
    found = [[timed(train, n) for n in (1, 1 + work.n_epochs)] for _ in range(REPEATS)]
    return 1e3 * np.diff(np.min(found, axis=0))[0] / work.n_epochs


def epoch(who, job, seed):
    return in_process(job[0], _epoch, who, *job[1:])


def _step(who, dtype, sizes=(64, 64, 64), batch=256, n_batches=40, n_epochs=25):
    """Return the microseconds of a step, without set-up or compilation."""
    warnings.simplefilter("ignore")
    X = np.random.default_rng(0).standard_normal((batch * n_batches, 16), dtype)
    y = np.sin(X).sum(axis=1)
    model = st.TangentMLPRegressor(
        sizes, "tanh", solver=who, alpha=1e-6, outliers="keep"
    )
    model.set_params(batch_size=batch, learning_rate_init=1e-3)

    def train(n):
        model.set_params(max_iter=n).fit(X, y)

    run = jax_soap(X, y, sizes, batch, 1e-3, 1e-6) if who == "jax" else train
    run(1)
    found = [[timed(run, n) for n in (1, 1 + n_epochs)] for _ in range(REPEATS)]
    return 1e6 * np.diff(np.min(found, axis=0))[0] / (n_epochs * n_batches)


def step(who, dtype, seed):
    return in_process(1, _step, who, dtype)


def whole_fit(name, who):
    import jax  # noqa: F401 (importing is no part of a fit)

    warnings.simplefilter("ignore")
    work = WORKLOADS[name]
    data = work.data(np.float32)
    n_epochs = WHOLE_FIT if work.n_rows < 5000 else WHOLE_FIT // 20
    return timed(lambda: TRAINERS[who](work, *data)(n_epochs))


def _default_seconds(kind, name):
    warnings.simplefilter("ignore")
    return default_fit(kind, CASES[name], 0)["seconds"]


def with_kernels(kernels, job, seed):
    with mock.patch.dict(os.environ, SKTANGENT_KERNELS=kernels):
        return in_process(1, _default_seconds, *job)


def process_seconds(case, seed):
    """Time the exact process with its first kernel alone, which is the quicker."""
    X, y, dy, _ = case.draw(seed).standardized()[0]
    fits, start = exact_process(X, y, dy, X[:1]), time.process_time()
    return None if next(fits, None) is None else time.process_time() - start


def _microseconds(call, row):
    return 1e4 * min(timeit.repeat(lambda: call(row), number=100, repeat=30))


def predictions(name, seed):
    model = default_surrogate(draw := CASES[name].draw(seed), seed)
    X = np.resize(draw.X_test, (1_000_000, draw.X.shape[1]))
    return {
        "seconds": timed(model.predict, X),
        "with error bars (s)": timed(model.predict, X, True),
        "one row (µs)": _microseconds(model.predict, X[:1]),
        "its Jacobian (µs)": _microseconds(model.predict_jacobian, X[:1]),
        "one row with error bars (µs)": _microseconds(
            lambda x: model.predict(x, True), X[:1]
        ),
    }


def one_row(method, network, seed):
    (sizes, activation), (X, y, _) = network, WORKLOADS["S8"].data(np.float64)
    if method is None:
        model = MLPRegressor(hidden_layer_sizes=sizes, activation="tanh", max_iter=2)
    else:
        model = st.TangentMLPRegressor(sizes, activation, max_iter=2)
    return _microseconds(getattr(model.fit(X, y), method or "predict"), X[:1])


def _quickest(epoch):
    return 1000 * min(
        timeit.repeat(epoch, number=1, repeat=1 + REPEATS, timer=time.process_time)[1:]
    )


def layer_epoch(is_ours, job, seed):
    """Return the milliseconds of an epoch. PyTorch gets the quickest of its ways."""
    from ..peers import layers

    (name, k), rng, n = job, np.random.default_rng(0), layers.N_ROWS
    d, ours, variants = getattr(layers, name)()
    X, y = rng.random((n, d), np.float32), np.arange(n) % layers.N_CLASSES
    v = rng.standard_normal((n, k, d), np.float32) / 100
    if not is_ours:
        modes = [layers.forward_mode, layers.double_backward][: 1 + bool(k)]
        ways = itertools.product(variants, modes)
        return min(_quickest(layers.torch_epoch(*way, X, y, v)) for way in ways)
    model = st.TangentMLPClassifier(
        (layers.HIDDEN,),
        input_layers=ours,
        batch_size=layers.BATCH,
        alpha=1e-4,
        mu=1,
        solver="adam",
    )
    options = {"classes": range(layers.N_CLASSES), "tangents": v if k else None}
    return _quickest(lambda: model.partial_fit(X, y, **options))


timing = partial(
    Suite, loss="seconds", floor=0, n_seeds=1, average=np.median, is_timed=True
)
EPOCHS = {
    f"{name}, {dtype}, {n} thread(s)": (n, name, dtype)
    for n in (1, 2)
    for name in WORKLOADS
    for dtype in ("float32", "float64")
}
DEFAULT_FITS = [
    ("TangentMLPRegressor", name) for name in ("borehole", "airfoil, large")
]
DEFAULT_FITS += [("TangentSurrogate", name) for name in ("borehole", "robot arm")]
SUITES = {
    "surrogate-speed": timing(
        CASES,
        {
            "Surrogate": lambda case, seed: default_fit("TangentSurrogate", case, seed)[
                "seconds"
            ]
        },
        {"Exact GP": process_seconds},
    ),
    "predictions": timing(
        ["borehole", "ishigami"], {"A million rows (s)": predictions}
    ),
    "epochs": timing(
        EPOCHS,
        {who: partial(epoch, who) for who in ("sktangent", "products")},
        {who: partial(epoch, who) for who in ("scikit-learn", "PyTorch", "JAX")},
        loss="milliseconds",
        quick=["S8, float32, 1 thread(s)", "D4, float32, 1 thread(s)"],
    ),
    "soap": timing(
        ["float32", "float64"],
        {"SOAP": partial(step, "soap"), "Adam": partial(step, "adam")},
        {"SOAP in JAX": partial(step, "jax")},
        loss="microseconds",
    ),
    "first-fits": timing(
        list(WORKLOADS),
        *(
            {who: lambda name, _, who=who: in_process(1, whole_fit, name, who)}
            for who in ("sktangent", "JAX")
        ),
    ),
    "kernels": timing(
        {", ".join(job): job for job in DEFAULT_FITS},
        {
            "Compiled": partial(with_kernels, ""),
            "NumPy steps": partial(with_kernels, "numpy"),
        },
    ),
    "layers": timing(
        {
            f"{name}, {k} tangents": (name, k)
            for name in ("convolutional", "recurrent")
            for k in (0, 2)
        },
        {"sktangent": partial(layer_epoch, True)},
        {"PyTorch": partial(layer_epoch, False)},
        loss="milliseconds",
    ),
    "one-row": timing(
        {f"{a}, {b}": (a, b) for a, b in [((32, 32), "tanh"), ((32, 32, 32), "silu")]},
        {
            method: partial(one_row, method)
            for method in ("predict", "predict_jacobian")
        },
        {"scikit-learn": partial(one_row, None)},
        loss="microseconds",
        quick=["(32, 32), tanh"],
    ),
}
