"""Whole gradients against finite differences, and fast paths against the plain one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from support import RolledTranspose, Sine, numerical_jacobian

from sktangent.engine import (
    Affine,
    Identity,
    Logistic,
    Network,
    Ramp,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    Transpose,
)
from sktangent.engine._batch import Batch, Pairs
from sktangent.engine._losses import (
    AbsoluteError,
    BernoulliLoss,
    CategoricalLoss,
    SquaredError,
)
from sktangent.engine._network import dense_layers, tied_layers
from sktangent.engine._norms import EuclideanNorm, FisherNorm
from sktangent.engine._objective import Objective, TangentTerm
from sktangent.engine._sparse import ShiftedSparse
from sktangent.engine._steps import Step
from sktangent.engine._sweep import ReverseSweep

SMOOTH = [Tanh(), Logistic(), SiLU(), Softplus(), Identity(), Softmax(), Sine()]
HEADS = [
    (SquaredError(), EuclideanNorm),
    (AbsoluteError(), EuclideanNorm),
    (BernoulliLoss(), EuclideanNorm),
    (BernoulliLoss(), FisherNorm),
    (CategoricalLoss(), EuclideanNorm),
    (CategoricalLoss(), FisherNorm),
]


def mlp(m=3):
    activations = [Tanh(), SiLU(), Ramp(), Softplus(), Identity()]
    return Network(dense_layers([5, 5, 7, 2, m], activations), (4,))


def autoencoder(tying):
    encoder = dense_layers([4, 6, 2], [Tanh(), SiLU(), Logistic()])
    decoder = tied_layers(encoder, 4, [Softplus(), Sine(), Tanh()], tying)
    return Network(encoder + decoder, (4,))


def pose(network, loss, norm, k, directions="per row", n=5, seed=0, dtype=float):
    rng = np.random.default_rng(seed)
    (d,), (m,) = network.shapes[0], network.shapes[-1]

    def draw(*shape):
        return rng.standard_normal(shape).astype(dtype)

    v = {"per row": draw(n, k, d), "shared": draw(1, k, d), "axes": None}[directions]
    k = d if v is None else k
    targets = draw(n, k, m) if norm is EuclideanNorm else None
    pairs = [Pairs(v, targets, draw(n, k, 1) ** 2)] if k else []
    y = rng.dirichlet(np.ones(m), n).astype(dtype)
    terms = [TangentTerm(0.7, norm(loss.link))] * len(pairs)
    theta = 0.7 * draw(network.n_parameters)
    batch = Batch(draw(n, d), y, draw(n, 1) ** 2, pairs)
    return Objective(network, loss, terms, 0.0, theta), batch


def gradient(objective, batch):
    objective(batch, 0.2)
    return objective.gradient.copy()


def assert_matches_differences(objective, batch):
    found, start = gradient(objective, batch), objective.theta.copy()
    expected = []
    for step in 1e-6 * np.eye(len(start)):
        ends = []
        for sign in (1, -1):
            objective.theta[:] = start + sign * step
            ends.append(sum(objective(batch, 0.2)))
        expected.append((ends[0] - ends[1]) / 2e-6)
    assert_allclose(found, expected, atol=1e-7 * (1 + np.abs(found).max()))


@pytest.mark.parametrize(("loss", "norm"), HEADS)
@pytest.mark.parametrize("directions", ["per row", "shared", "axes"])
@pytest.mark.parametrize(("k", "m"), [(0, 3), (1, 3), (3, 5), (5, 2)])
def test_mlp_gradient(loss, norm, directions, k, m):
    assert_matches_differences(*pose(mlp(m), loss, norm, k, directions))


@pytest.mark.parametrize("tying", [Transpose(), RolledTranspose()])
@pytest.mark.parametrize("k", [0, 2, 6])
@pytest.mark.parametrize("contraction", [None, "axes", "probes"])
def test_tied_gradient(tying, k, contraction):
    objective, batch = pose(autoencoder(tying), SquaredError(), EuclideanNorm, k)
    if contraction:
        terms = [*objective.terms, TangentTerm(0.3, EuclideanNorm(Identity()), depth=6)]
        objective = Objective(
            objective.network, objective.loss, terms, 0, objective.theta
        )
        probes = None if contraction == "axes" else np.sign(batch.x)[:, None]
        batch = batch._replace(pairs=[*batch.pairs, Pairs(probes)])
    assert_matches_differences(objective, batch)


@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from(SMOOTH)), min_size=1, max_size=3
    ),
    st.integers(1, 4),
    st.integers(0, 4),
    st.integers(1, 4),
    st.sampled_from(HEADS),
    st.sampled_from(["per row", "shared", "axes"]),
)
def test_gradient_of_random_networks(layers, d, k, n, head, directions):
    network = Network(dense_layers(*zip(*layers, strict=True)), (d,))
    assert_matches_differences(*pose(network, *head, k, directions, n))


@pytest.mark.parametrize("network", [mlp(2), autoencoder(RolledTranspose())])
@pytest.mark.parametrize("k", [0, 1, 2, 5])
def test_fast_steps_equal_the_plain_recursion(network, k, monkeypatch):
    fast = gradient(*pose(network, SquaredError(), EuclideanNorm, k))
    monkeypatch.setattr("sktangent.engine._sweep.step_for", Step)
    assert_allclose(
        fast, gradient(*pose(network, SquaredError(), EuclideanNorm, k)), atol=1e-13
    )


@pytest.mark.parametrize(("loss", "norm"), HEADS)
@pytest.mark.parametrize("directions", ["per row", "axes"])
def test_reverse_mode_is_chosen_and_equals_forward_mode(loss, norm, directions):
    objective, batch = pose(mlp(2), loss, norm, 4, directions)
    reverse = gradient(objective, batch)
    assert [type(sweep) for sweep, _ in objective._sweeps.values()] == [ReverseSweep]

    # One term for each direction takes the forward sweep.
    v, targets, weights = batch.pairs[0]
    v = np.eye(4)[None] if v is None else v
    pairs = [
        Pairs(v[:, [j]], None if targets is None else targets[:, [j]], weights[:, [j]])
        for j in range(4)
    ]
    forward = Objective(mlp(2), loss, objective.terms * 4, 0, objective.theta)
    assert_allclose(gradient(forward, batch._replace(pairs=pairs)), reverse, atol=1e-13)
    assert ReverseSweep not in [type(sweep) for sweep, _ in forward._sweeps.values()]


@pytest.mark.parametrize("k", [0, 2, 5])
def test_sparse_rows_give_the_dense_gradient(k):
    objective, batch = pose(mlp(), SquaredError(), EuclideanNorm, k, "shared")
    rows = ShiftedSparse(sparse.csr_array(batch.x.clip(0)), np.arange(4.0) / 4)
    expected = gradient(objective, batch._replace(x=rows.toarray()))
    objective, _ = pose(mlp(), SquaredError(), EuclideanNorm, k, "shared")
    assert_allclose(gradient(objective, batch._replace(x=rows)), expected, atol=1e-13)


@pytest.mark.parametrize(("loss", "norm"), HEADS)
def test_float32_is_near_float64(loss, norm):
    single = gradient(*pose(mlp(), loss, norm, 2, dtype=np.float32))
    assert single.dtype == np.float32
    assert_allclose(single, gradient(*pose(mlp(), loss, norm, 2)), atol=2e-5)


@given(
    st.sampled_from(SMOOTH),
    st.sampled_from(HEADS),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1e2, 1e4, 1e8]),
)
def test_saturating_inputs_give_finite_results(activation, head, dtype, size):
    network = Network([Affine(4), activation, Affine(3)], (4,))
    objective, batch = pose(network, *head, 2, dtype=dtype)
    with np.errstate(over="ignore"):
        assert np.isfinite(objective(batch._replace(x=batch.x * size), 1.0)).all()
    assert np.isfinite(objective.gradient).all()


def test_a_subclass_is_not_overruled_by_its_parents_fast_path():
    class Steep(Tanh):
        def function(self, z):
            return np.tanh(2 * z)

        def first_derivative(self, z):
            return 2 / np.cosh(2 * z) ** 2

        def second_derivative(self, z):
            return -4 * self.function(z) * self.first_derivative(z)

    network = Network([Affine(3), Steep()], (4,))
    objective, batch = pose(network, SquaredError(), EuclideanNorm, 0)
    residual = network.value(network.unpack(objective.theta), batch.x) - batch.y
    assert_allclose(objective(batch, 1.0), [(batch.weights * residual**2).sum() / 2])


@pytest.mark.parametrize("m", [1, 3, 6])
def test_jacobian_in_either_mode(m):
    network, rng = mlp(m), np.random.default_rng(0)
    parameters = network.unpack(rng.standard_normal(network.n_parameters))
    x = rng.standard_normal((7, 4))
    expected = numerical_jacobian(lambda x: network.value(parameters, x), x)
    assert_allclose(network.jacobian(parameters, x), expected, atol=1e-7)
