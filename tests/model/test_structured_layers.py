"""Convolution, pooling, recurrence and subspaces, in sweeps and in estimators."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import KINDS, SHORT, numerical_jacobian, response, small, task

from sktangent import Tangents
from sktangent.engine import (
    Affine,
    AveragePooling,
    Convolution,
    Network,
    Recurrent,
    Reshape,
    Subspace,
)
from sktangent.engine._sweep import ObservationSweep, ReverseSweep, Sweep
from sktangent.export import to_c

pytestmark = pytest.mark.filterwarnings(SHORT)
jax.config.update("jax_enable_x64", True)

MASK = np.array([[True, False], [True, True], [False, True]])
LAYERS = [
    Reshape((6, 1)),
    Convolution(2, 3, padding="same"),
    Recurrent(3, return_sequences=True),
    AveragePooling(2),
    Recurrent(3),
    Subspace(Affine(2), [np.full((3, 2), 0.5), np.zeros(2)], [MASK, 0]),
]


@pytest.fixture(scope="module")
def autodiff():
    """Return a point, and each row's gradient of ⟨F, e⟩ and each ⟨DF·v, w⟩, by JAX."""
    network, draw = Network(LAYERS, (6,)), np.random.default_rng(0).standard_normal
    theta, x, v = 0.5 * draw(network.n_parameters), draw((3, 6)), draw((3, 3, 6))
    e, w = draw((3, 2)), draw((3, 3, 2))

    def recurrence(matrix, bias, sequence):
        def step(state, entry):
            state = jnp.tanh(jnp.concatenate([entry, state]) @ matrix + bias)
            return state, state

        return jax.lax.scan(step, jnp.zeros(len(bias)), sequence)[1]

    def function(flat, row):
        _, (kernel, bias), first, _, second, (free, shared) = network.unpack(flat)
        filters = kernel[:, 0].T
        z = jnp.stack([jnp.correlate(row, one, "same") for one in filters], 1) + bias
        z = recurrence(*first, z).reshape(3, 2, 3).mean(1)
        matrix = jnp.zeros((3, 2)).at[MASK].set(free)
        return recurrence(*second, z)[-1] @ (0.5 + matrix) + shared

    def terms(flat, row, directions, error, signals):
        slopes = directions @ jax.jacrev(function, 1)(flat, row).T
        return jnp.append(function(flat, row) @ error, (slopes * signals).sum(1))

    by_row = jax.jit(jax.vmap(jax.jacrev(terms), (None, 0, 0, 0, 0)))
    return network, theta, x, v, e, w, np.asarray(by_row(theta, x, v, e, w))


@pytest.mark.parametrize("kind", [Sweep, ReverseSweep])
def test_sweeps_match_autodiff(autodiff, kind):
    network, theta, x, v, e, w, expected = autodiff

    def seed(z, u, errors, signals):
        errors[...], signals[...] = e, w

    gradient = np.empty_like(theta)
    sweep = kind(network, theta, gradient, 3, 3)
    for rows in (2 * x, x):  # Nothing of one batch may stay for the next.
        sweep.run(rows, v, seed)
    assert_allclose(gradient, expected.sum(axis=(0, 1)), atol=1e-12)


def test_row_gradients_match_autodiff(autodiff):
    network, theta, x, v, e, w, expected = autodiff
    found = np.empty((3, len(theta)))
    ObservationSweep(network, theta, 3, True).gradients(x, v[:, 0], e, w[:, 0], found)
    assert_allclose(found, expected[:, :2].sum(axis=1), atol=1e-12)


def signals(dtype=float):
    X = np.random.default_rng(0).standard_normal((20, 6)).astype(dtype)
    y = np.sin(X.sum(axis=1))
    return X, y, Tangents.from_jacobian(X, y, np.cos(X.sum(axis=1))[:, None] + 0 * X)


@pytest.mark.parametrize(("solver", "dtype"), [("adam", "f"), ("gauss-newton", "d")])
def test_a_model_is_stored_cloned_and_resumed(solver, dtype):
    X, y, tangents = signals(dtype)
    model = small(input_layers=LAYERS, solver=solver, alpha=1e-4, mu=1, warm_start=True)
    model.fit(X, y, tangents=tangents)
    assert model.predict(X).dtype == dtype
    data = skops.io.dumps(model)
    copies = [
        pickle.loads(pickle.dumps(model)),
        skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data)),
        clone(model).fit(X, y, tangents=tangents),
    ]
    model.fit(X, y, tangents=tangents)
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    for other in copies:
        assert_array_equal(
            other.fit(X, y, tangents=tangents).predict(X), model.predict(X)
        )


def test_derivatives_and_the_public_network():
    X, y, _ = signals()
    model = small(input_layers=LAYERS)
    with pytest.raises(NotFittedError):
        model.parameters_  # noqa: B018
    model.fit(X, y)
    for function, slope in [
        (model.predict, model.predict_jacobian),
        (model.predict_jacobian, model.predict_hessian),
    ]:
        assert_allclose(slope(X), numerical_jacobian(function, X), atol=1e-8)
    x = (X - model.input_offset_) / model.input_scale_
    z = model.network_.value(model.parameters_, x)[:, 0]
    assert_allclose(z * model.output_scale_ + model.output_offset_, model.predict(X))


@pytest.mark.parametrize("layer", [Convolution(2, 3), AveragePooling(2), Recurrent(2)])
def test_export_refuses_by_name(layer):
    X, y, _ = signals()
    model = small(input_layers=[Reshape((6, 1)), layer]).fit(X, y)
    with pytest.raises(TypeError, match=f"{type(layer).__name__} cannot be exported"):
        to_c(model)


@pytest.fixture(scope="module")
def source():
    X, y, tangents = task(KINDS[0])
    return small().fit(X, y, tangents=tangents)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_frozen_layers_keep_their_features_on_other_data(source, kind):
    X, y, _ = task(kind, seed=1)
    X = 3 * X + X.mean(axis=0)
    model = small(kind, hidden_layer_sizes=(), input_layers=source.frozen_layers())
    model.fit(X, y).partial_fit(10 * X, y)
    assert_allclose(model.transform(X), source.transform(X))
    assert (
        model.network_.n_parameters == model.coefs_[0].size + model.intercepts_[0].size
    )
    again = small(kind, hidden_layer_sizes=(), input_layers=model.frozen_layers())
    assert_allclose(again.fit(X / 2, y).transform(X), source.transform(X))
    assert_array_equal(
        response(pickle.loads(pickle.dumps(model)))(X), response(model)(X)
    )


def test_some_frozen_layers_stream_and_export(source):
    from sktangent.export import to_onnx

    X, y, _ = task(KINDS[0], seed=1)
    layers = [*source.frozen_layers(2), Subspace(Affine(2), pattern=[True, 0])]
    model = small(input_layers=layers)
    for factor in (1, 30, 1):
        model.partial_fit(factor * X, y)
    assert_array_equal(model.input_scale_, source.input_scale_)
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0], model.predict(X))


def test_misplaced_frozen_layers_are_refused(source):
    X, y, _ = task(KINDS[0])
    layers = source.frozen_layers()
    for model, rows, message in [
        (small(input_layers=layers), X[:, :2], "2 features.*fitted to 3"),
        (small(input_layers=[Affine(3), *layers]), X, "frozen layers first"),
        (small(input_layers=layers, standardize=False), X, "standardize=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(rows, y)
    with pytest.raises(ValueError, match="from 1 to 4"):
        source.frozen_layers(5)
