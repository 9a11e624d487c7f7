"""The compiled kernels against the NumPy steps, for each set of instructions."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TiedAutoencoder,
)
from sktangent._data._problem import Problem
from sktangent._data._scaling import Scaling
from sktangent._data._source import Source
from sktangent._model._architecture import Architecture
from sktangent._model._heads import Head, Task
from sktangent._training._settings import Settings
from sktangent._training._solvers import SOLVERS
from sktangent._training._train import first_state, train
from sktangent.engine import (
    Affine,
    AveragePooling,
    Convolution,
    Identity,
    Logistic,
    Network,
    Ramp,
    Reshape,
    SiLU,
    Softplus,
    Tanh,
    Transpose,
)
from sktangent.engine._activations import Blend
from sktangent.engine._batch import Batch, Pairs
from sktangent.engine._cholesky import (
    cholesky,
    forward_solve,
    solve,
    triangular_inverse,
)
from sktangent.engine._compiled import _calls as calls
from sktangent.engine._compiled import _program
from sktangent.engine._compiled._program import Program
from sktangent.engine._kernels import PROFILES, JetCovariance
from sktangent.engine._losses import (
    AbsoluteError,
    BernoulliLoss,
    CategoricalLoss,
    PinballLoss,
    SquaredError,
)
from sktangent.engine._mirror import mirrored_layers
from sktangent.engine._network import dense_layers, tied_layers
from sktangent.engine._norms import EuclideanNorm, FisherNorm
from sktangent.engine._objective import Objective, Passes, TangentTerm
from sktangent.engine._steps._compiled import ACTIVATIONS
from sktangent.engine._warps import ExpWarp, LogWarp

SETS = _program.AVAILABLE[1:]
pytestmark = [
    pytest.mark.skipif(not SETS, reason="The kernels are not built."),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
HEADS = [(SquaredError(), EuclideanNorm), (AbsoluteError(), EuclideanNorm)] + [
    (loss, norm)
    for loss in (BernoulliLoss(), CategoricalLoss())
    for norm in (EuclideanNorm, FisherNorm)
]
dtypes = st.sampled_from([np.float32, np.float64])
seeds = st.integers(0, 1000)
activations = st.sampled_from(
    [Tanh(), Logistic(), Ramp(), Softplus(), SiLU(), Blend(1, 2)]
)
odd = st.sampled_from([1, 2, 3, 5, 7, 9, 16, 17, 33])
directions = st.sampled_from(["per row", "shared", "axes"])


def using(name):
    return mock.patch.object(_program, "in_use", name)


def with_threads(n):
    return mock.patch.object(_program, "n_threads", lambda: n)


@pytest.fixture(autouse=True, scope="module")
def widest():
    with using(SETS[-1]):
        yield


def pose(network, head, n, k, along, dtype, seed):
    """Return a function that gives the terms and the gradient, and its batch."""
    rng, (loss, norm) = np.random.default_rng(seed), head
    (d,), (m,) = network.shapes[0], network.shapes[-1]

    def draw(*shape):
        return rng.standard_normal(shape).astype(dtype)

    def maybe(array):
        return array if rng.random() < 0.5 else None

    v = {"per row": draw(n, k, d), "shared": draw(1, k, d), "axes": None}[along]
    k = d if v is None else k
    targets = maybe(draw(n, k, m)) if norm is EuclideanNorm else None
    pairs = [Pairs(v, targets, maybe(draw(n, k, 1) ** 2))] if k else []
    y = rng.dirichlet(np.ones(m), n).astype(dtype)
    batch = Batch(draw(n, d), y, maybe(draw(n, 1) ** 2), pairs)
    terms = [TangentTerm(0.7, norm(loss.link))] * len(pairs)
    theta = 0.3 * draw(network.n_parameters)

    def evaluate():
        objective = Objective(network, loss, terms, 0.0, theta)
        with np.errstate(all="ignore"):
            objective(batch, 3.0)  # A second call must not see the first.
            return np.append(objective(batch, 0.2), objective.gradient)

    return evaluate, batch


def assert_paths_agree(evaluate, dtype, n_roundings=2000):
    with using("numpy"):
        expected = evaluate()
    tolerance = n_roundings * np.finfo(dtype).eps * np.abs(expected).max()
    for name in SETS:
        with using(name):
            assert_allclose(evaluate(), expected, rtol=0, atol=tolerance)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(odd, activations), max_size=2),
    st.tuples(odd, odd),
    st.sampled_from(HEADS),
    st.tuples(odd, st.integers(0, 4), directions),
    dtypes,
    seeds,
)
def test_dense_networks(hidden, ends, head, batch, dtype, seed):
    layers = dense_layers(*zip(*hidden, (ends[1], Identity()), strict=True))
    evaluate, _ = pose(Network(layers, ends[:1]), head, *batch, dtype, seed)
    assert_paths_agree(evaluate, dtype)


@given(odd, st.tuples(odd, st.integers(0, 4), directions), dtypes)
def test_the_pinball_loss(m, batch, dtype):
    network = Network(dense_layers([5, m], [SiLU(), Identity()]), (3,))
    head = PinballLoss(tuple(np.linspace(0.1, 0.9, m))), EuclideanNorm
    assert_paths_agree(pose(network, head, *batch, dtype, 0)[0], dtype)


@given(odd, odd, activations, st.tuples(odd, st.integers(0, 4), directions), dtypes)
def test_tied_networks(d, width, activation, batch, dtype):
    encoder = dense_layers([width, 3], [activation, Identity()])
    layers = encoder + tied_layers(encoder, d, [activation, Identity()], Transpose())
    evaluate, _ = pose(Network(layers, (d,)), HEADS[0], *batch, dtype, 0)
    assert_paths_agree(evaluate, dtype)


@given(odd, odd, st.tuples(odd, st.integers(0, 4), directions), seeds)
def test_warped_networks(d, m, batch, seed):
    # The rows reach past both ends, where each warp goes on as its tangent.
    first, last = (
        LogWarp(-np.ones(d), np.ones(d) / 2),
        ExpWarp(-np.ones(m), 0 * np.ones(m)),
    )
    layers = [first, *dense_layers([5, m], [Blend(1, 2), Identity()]), last]
    evaluate, _ = pose(Network(layers, (d,)), HEADS[0], *batch, float, seed)
    assert_paths_agree(evaluate, float, 1e6)


@pytest.mark.parametrize("kind", [LogWarp, ExpWarp])
def test_warps_from_no_bend_to_a_step(kind):
    c = np.array([0, 1e-7, -1e-3, 0.5, -4, 20, 50, -50])
    ends = np.array([0 * c - 1, 0 * c + 2])
    x = np.append(np.linspace(-3, 5, 50), np.nan)[:, None] + 0 * c
    expected = np.array(kind(*ends).jet(c, x))
    for name in SETS:
        found = np.empty((5, *x.shape))
        with using(name):
            calls.warp(x, found[0], c, ends, found[1:], kind(*ends).numbers)()
        assert np.isnan(found[0, -1]).all()
        assert_allclose(found[:, :-1], expected[:, :-1], rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sines_from_the_tiny_to_the_huge(dtype):
    sizes = np.append(np.geomspace(1e-30, 1e30, 300), np.linspace(0, 500, 2000))
    z = np.append([sizes, -sizes], [np.nan] * 5).astype(dtype).reshape(-1, 5)
    expected = np.sin(exact := z.astype(float)), np.cos(exact), -np.sin(exact)
    for name in SETS:
        found = np.empty((3, *z.shape), dtype)
        with using(name):
            calls.blend(slice(0, 5), z, *found)()
        assert_allclose(found, expected, rtol=0, atol=8 * np.finfo(dtype).eps)


@given(st.sampled_from([1, 5, 8, 24, 25, 70, 301]), odd, st.sampled_from("CF"))
def test_choleskys_factor_and_its_solves(n, m, order):
    rng = np.random.default_rng(0)
    A, B = rng.standard_normal((n, n)), np.asarray(rng.random((n, m)), order=order)
    expected = np.linalg.cholesky(A @ A.T + 3 * np.eye(n))
    for name in _program.AVAILABLE:
        with using(name):
            assert_allclose(lower := cholesky(A @ A.T, 3), expected, atol=1e-11)
            assert_allclose(triangular_inverse(lower) @ expected, np.eye(n), atol=1e-11)
            assert_allclose(expected @ forward_solve(lower, B), B, atol=1e-11)
            assert_allclose(expected @ expected.T @ solve(lower, B), B, atol=1e-9)
            for singular in (0 * A, np.diag(np.arange(n)[::-1] - 0.5)):
                with pytest.raises(np.linalg.LinAlgError):
                    cholesky(singular)


@given(odd, st.sampled_from([0, 1, 7, 8, 17]), st.sampled_from(list(PROFILES)))
def test_a_covariances_blocks_and_their_adjoint(n, k, kernel):
    rng = np.random.default_rng(0)
    x, v = rng.standard_normal((n, 3)), rng.standard_normal((n, k, 3))
    W = rng.standard_normal((n, 1 + k, n, 1 + k))

    def evaluate():
        covariance = JetCovariance(PROFILES[kernel], x, v, x, v)
        parts = covariance.adjoint(W + W.transpose(2, 3, 0, 1))
        return np.concatenate([covariance.matrix, *parts], axis=None)

    assert_paths_agree(evaluate, float)


@settings(max_examples=80)
@given(st.data(), st.sampled_from([1, 2]), st.booleans(), st.integers(0, 3), dtypes)
def test_sliding_layers_and_their_mirrors(data, n_axes, is_tied, k, dtype):
    def each(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * n_axes))

    shape = (*each(4, 9), data.draw(st.sampled_from([1, 2, 9])))
    padding = data.draw(st.sampled_from(["valid", "same", 1, 5]))
    front = [
        Reshape(shape),
        Convolution(data.draw(odd), each(1, 4), each(1, 3), padding),
        Tanh(),
        AveragePooling(each(1, 3), each(1, 3), "same"),
        Convolution(3, each(1, 4), each(1, 3), "same"),
    ]
    d = (int(np.prod(shape)),)
    shapes = Network(front, d).shapes
    back = [Reshape((int(np.prod(shapes[-1])),)), Affine(2)]
    layers = front + (mirrored_layers(front, shapes) if is_tied else back)
    evaluate, _ = pose(Network(layers, d), HEADS[0], 3, k, "per row", dtype, 0)
    assert_paths_agree(evaluate, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_activations_from_the_tiny_to_the_huge(kind, dtype):
    sizes = np.append(np.geomspace(1e-30, 1e30, 301), np.linspace(0, 800, 2003))
    z = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    f, exact = kind(), z.astype(float)
    expected = f.function(exact), f.first_derivative(exact), f.second_derivative(exact)
    eps = np.finfo(dtype).eps
    for name in SETS:
        found = np.empty((3, len(z)), dtype)
        with using(name):
            calls.activate(ACTIVATIONS.index(kind), z, *found)()
        assert_allclose(found[0], expected[0], rtol=8 * eps, atol=1e-30)
        assert_allclose(found[1:], expected[1:], rtol=0, atol=40 * eps)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_huge_rows_stay_finite_and_nan_is_passed_on(activation, head):
    network = Network(dense_layers([5, 3], [activation(), Identity()]), (4,))
    evaluate, batch = pose(network, head, 9, 2, "per row", float, 0)
    batch.x[...] *= 1e4
    assert_paths_agree(evaluate, float)
    batch.x[-1, 0] = np.nan
    for name in SETS:
        with using(name):
            assert np.isnan(evaluate()[[0, -1]]).all()


@given(st.tuples(*[st.sampled_from([1, 6, 13, 70, 301])] * 3), st.data(), dtypes)
def test_products_of_any_layout(sizes, data, dtype):
    (n, depth, m), rng = sizes, np.random.default_rng(0)
    left, right = (
        np.asarray(rng.standard_normal(shape), dtype, data.draw(st.sampled_from("CF")))
        for shape in [(n, depth), (depth, m)]
    )
    for name in SETS:
        out = np.ones((n + 1, m + 1), dtype)
        with using(name), with_threads(3):
            calls.product(out[:n, :m], left, right, adds=True)()
        expected = np.pad(left.astype(float) @ right, (0, 1)) + 1
        assert_allclose(out, expected, rtol=0, atol=500 * np.finfo(dtype).eps)


def test_arrays_that_do_not_fit_are_refused():
    a, steps = np.zeros((3, 4)), np.arange(3)
    for bad in [
        lambda: calls.product(a, a, a),
        lambda: calls.product(a, calls.Table(a[0], steps, steps), a),
        lambda: calls.activate(0, a, a[:2], a, None),
        lambda: calls.activate(0, *[a[:, :2]] * 4),
    ]:
        with pytest.raises(ValueError, match="shapes"):
            bad()
    with pytest.raises(TypeError, match="type"):
        calls.activate(0, a, a.astype(np.float32), a, None)
    with pytest.raises(TypeError, match="addresses"):
        pickle.dumps(Program())


def large_gradient(n_threads=2):
    front = [Reshape((9, 9, 2)), Convolution(9, 3), SiLU(), AveragePooling(2)]
    layers = [*front, Reshape((81,)), *dense_layers([90, 3], [Tanh(), Identity()])]
    evaluate, _ = pose(Network(layers, (162,)), HEADS[-1], 131, 2, "per row", float, 0)
    with with_threads(n_threads):
        return evaluate()


def test_threads_change_no_digit():
    expected, found = large_gradient(1), []
    callers = [
        threading.Thread(target=lambda n=n: found.append(large_gradient(n)))
        for n in (2, 5)
    ]
    with with_threads(1):  # The callers' patches may end in any order.
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
    assert_array_equal([*found, large_gradient(3)], [expected] * 3)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_threads_of_its_own():
    expected = large_gradient()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_gradient).get(30), expected)


def test_threads_keep_to_threadpoolctl():
    with threadpool_limits(2):
        assert _program.n_threads() == 2
        for api in ("blas", "openmp"):
            with threadpool_limits(1, api):
                assert _program.n_threads() == 1


@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_ends_a_program_that_would_run_for_days(n_threads):
    a, b, out = np.ones((3, 200, 200))
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.thread_time()
    with with_threads(n_threads), pytest.raises(KeyboardInterrupt):
        timer.start()
        calls.product(out, a, b)(10**9)
    signal.signal(signal.SIGINT, handler)
    assert time.thread_time() - start < 1


def fitted(kind, **parameters):
    rng = np.random.default_rng(0)
    X, v = rng.standard_normal((43, 3)), rng.standard_normal((43, 2, 3))
    y, weights = np.sin(X).sum(axis=1), rng.uniform(1, 2, 43)
    shared = {
        "max_iter": 25,
        "batch_size": 7,
        "alpha": 0.01,
        "mu": 1,
        "random_state": 0,
    }
    model = kind((5,), "tanh", **{"solver": "adam"} | shared | parameters)
    if kind is TiedAutoencoder:
        return model.fit(X), X
    if kind is TangentMLPClassifier:
        return model.fit(X, y > 0, tangents=Tangents(X, v)), X
    tangents = Tangents.from_jacobian(X, y, np.cos(X))
    return model.fit(X, y, sample_weight=weights, tangents=tangents), X


KINDS = [TangentMLPRegressor, TangentMLPClassifier, TiedAutoencoder]


@pytest.mark.parametrize("solver", ["adam", "sgd", "soap"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_epoch_takes_the_steps_of_the_loop(kind, solver):
    with mock.patch.object(Passes, "run", autospec=True, side_effect=Passes.run) as run:
        whole, _ = fitted(kind, solver=solver)
    assert run.called
    with mock.patch.object(Problem, "fixed", None):
        looped, _ = fitted(kind, solver=solver)
    with using("numpy"):
        plain, _ = fitted(kind, solver=solver)
    for other, tolerance in (looped, 0), (plain, 1e-9):
        assert_allclose(other.loss_curve_, whole.loss_curve_, rtol=1e-9)
        for theirs, ours in zip(other.coefs_, whole.coefs_, strict=True):
            assert_allclose(theirs, ours, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kernels", ["numpy", None])
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_a_free_intercept_reaches_the_mean_under_any_decay(solver, kernels):
    X = np.random.default_rng(0).normal(size=(40, 2))
    source = Source(X, 3 + X[:, :1], Scaling.identity(2, 1), np.dtype(float))
    architecture = Architecture(2, (3,), ("tanh",), Head(Task.VALUES, 1))
    settings = Settings(
        architecture, SOLVERS[solver], 800, alpha=10, rate=0.02, batch_size=40
    )
    settings, rows = (
        settings.but(has_free_intercept=True),
        Problem.positive(source, None),
    )
    with using(kernels) if kernels else contextlib.nullcontext():
        theta = train(rows, settings, first_state(rows, settings)).state.theta
    assert_allclose(theta, np.r_[0 * theta[1:], 3 + X[:, 0].mean()], atol=0.01)


def test_passes_gather_their_rows_for_every_term():
    network = Network(dense_layers([5, 3], [Tanh(), Identity()]), (4,))
    _, table = pose(network, HEADS[0], 9, 2, "per row", float, 0)
    table = table._replace(pairs=[*table.pairs, Pairs(None)])
    terms = [TangentTerm(0.3, EuclideanNorm(Identity()), depth) for depth in (None, 2)]
    theta, rows = np.linspace(-1, 1, network.n_parameters), np.array([8, 1, 4, 0, 2, 7])
    objective, sums = Objective(network, SquaredError(), terms, 0, theta), [0.0] * 3
    objective.passes(table, rows, 3).run(2, sums)
    found = objective.gradient.copy()
    assert_allclose(sums, objective(table.take(rows), 1.0))
    objective(table.take(rows[3:]), 1 / 3)
    assert_array_equal(found, objective.gradient)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_moves_between_the_paths(kind):
    found = []
    for first, second in ("numpy", SETS[-1]), (SETS[-1], "numpy"):
        with using(first):
            model, X = fitted(kind, warm_start=True)
            stored, expected = pickle.dumps(model), model.predict(X)
        assert b"_compiled" not in stored
        with using(second):
            model = pickle.loads(stored)
            assert_array_equal(model.predict(X), expected)
            y = None if kind is TiedAutoencoder else expected
            found.append(model.fit(X, y).coefs_[0])
    assert_allclose(*found, atol=1e-8)


def test_an_unknown_choice_of_kernels_is_refused():
    done = subprocess.run(
        [sys.executable, "-c", "import sktangent"],
        env=os.environ | {"SKTANGENT_KERNELS": "fast"},
        capture_output=True,
        text=True,
    )
    assert "SKTANGENT_KERNELS='fast' is not available" in done.stderr
