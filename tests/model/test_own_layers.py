"""Users' layers are tried before training, and refused only if it would go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from support import SHORT, RolledTranspose, Sine, numerical_jacobian, small

from sktangent import TangentMLPClassifier, Tangents, TiedAutoencoder
from sktangent.engine import Affine, Layer, Reshape, Tanh, Tied

pytestmark = pytest.mark.filterwarnings(SHORT)
X = np.random.default_rng(0).uniform(1, 2, (20, 4))
y = np.log(X).sum(axis=1)
TANGENTS = Tangents.from_jacobian(X, y, 1 / X)


class Wave(Layer):
    """x ↦ g·sin x."""

    def parameter_shapes(self, input_shape):
        return (input_shape,)

    def value(self, theta, x):
        return theta[0] * np.sin(x)

    def derivative(self, theta, x, v):
        return theta[0] * np.cos(x) * v

    adjoint = derivative

    def parameter_adjoint(self, theta, x, e):
        return [(np.sin(x) * e).sum(axis=0)]

    def second_adjoint(self, theta, x, v, w):
        return -theta[0] * np.sin(x) * v * w

    def mixed_adjoint(self, theta, x, v, w):
        return [(np.cos(x) * v * w).sum(axis=0)]


def lacking(name):
    return type("Partial", (Wave,), {name: getattr(Layer, name)})()


def doubling(name):
    wrong = {name: lambda *arguments: 2 * np.array(getattr(Wave, name)(*arguments))}
    return type("Doubled", (Wave,), wrong)()


@pytest.mark.parametrize(
    "name", ["parameter_adjoint", "second_adjoint", "mixed_adjoint"]
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_missing_operation_is_named(name, method):
    model = small(input_layers=[Affine(3), Wave()]).fit(X, y, tangents=TANGENTS)
    before = model.predict(X)
    model.set_params(input_layers=[Affine(3), lacking(name)])
    with pytest.raises(ValueError, match=f"Partial has no {name}"):
        model.fit(X, y, tangents=TANGENTS)
    assert_array_equal(model.predict(X), before)
    fresh = small(TangentMLPClassifier, input_layers=model.input_layers)
    options = {"classes": [0, 1]} if method == "partial_fit" else {}
    with pytest.raises(ValueError, match=name):
        getattr(fresh, method)(X, y > 1.5, tangents=X[:, None], **options)


@pytest.mark.parametrize("name", ["derivative", "adjoint", "second_adjoint"])
def test_a_wrong_operation_is_named(name):
    with pytest.raises(ValueError, match=rf"Doubled\.{name} disagrees"):
        small(input_layers=[Affine(3), doubling(name)]).fit(X, y, tangents=TANGENTS)


def test_an_operation_that_training_does_not_use_may_be_missing():
    for before, name, tangents in [
        ([Affine(3)], "second_adjoint", None),
        ([Affine(3)], "mixed_adjoint", None),
        ([], "second_adjoint", TANGENTS),
    ]:
        whole, model = (
            small(input_layers=[*before, layer]).fit(X, y, tangents=tangents)
            for layer in (Wave(), lacking(name))
        )
        assert_array_equal(model.predict(X), whole.predict(X))
    expected = numerical_jacobian(whole.predict_jacobian, X)
    assert_allclose(whole.predict_hessian(X), expected, atol=1e-7)
    with pytest.raises(ValueError, match=r"no second_adjoint.*Hessian"):
        model.predict_hessian(X)
    with pytest.warns(UserWarning, match="adjoint disagrees.*model's derivatives"):
        small(input_layers=[doubling("adjoint")]).fit(X, y)


class Root(Layer):
    """A layer with a domain, which works in float32."""

    def value(self, theta, x):
        return np.sqrt(x.astype(np.float32))

    def derivative(self, theta, x, v):
        return v / (2 * np.sqrt(x))

    adjoint = derivative


class Positive(Layer):
    """A layer with a kink, on which blank pixels sit."""

    def value(self, theta, x):
        return x.clip(0)

    def derivative(self, theta, x, v):
        return (x > 0) * v

    adjoint = derivative


@pytest.mark.parametrize("layer", [Root(), Positive()])
def test_a_domain_or_a_kink_is_no_fault(layer):
    rows = X * (X > 1.5) if isinstance(layer, Positive) else X
    model = small(input_layers=[layer], standardize=False, alpha=1e-3, mu=1)
    model.fit(rows, y, tangents=np.zeros((1, 1, 4)))
    mapped = layer.value([], rows).astype(float)
    expected = small(standardize=False, alpha=1e-3).fit(mapped, y).predict(mapped)
    assert_allclose(model.predict(rows), expected, rtol=1e-4)


def test_activations_and_tyings_are_tried_too():
    flat = type("Flat", (Sine,), {"second_derivative": lambda self, z: 0 * z})()
    with pytest.raises(ValueError, match=r"Flat\.second_adjoint"):
        small(activation=flat).fit(X, y, tangents=TANGENTS)
    tying = type("Plain", (RolledTranspose,), {"adjoint": lambda self, w: w.T})()
    with pytest.raises(ValueError, match=r"parameter_adjoint.*tying"):
        small(TiedAutoencoder, tying=tying).fit(X)


def test_a_tied_input_layer_predicts_with_the_shared_matrix():
    layers = [Affine(2), Tanh(), Tied(4, 0)]
    model = small(input_layers=layers, hidden_layer_sizes=()).fit(X, y, None, TANGENTS)
    (matrix, bias), _, (last,) = model.input_layer_parameters_
    z = np.tanh((X - model.input_offset_) / model.input_scale_ @ matrix + bias)
    z = (z @ matrix.T + last) @ model.coefs_[0] + model.intercepts_[0]
    assert_allclose(
        model.predict(X), z[:, 0] * model.output_scale_ + model.output_offset_
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "later", [[Affine(5), Affine(2)], [Affine(3), Affine(4)], [Affine(2)], None]
)
def test_training_cannot_continue_with_other_input_layers(method, later):
    model = small(input_layers=[Affine(3), Affine(2)], warm_start=True).fit(X, y)
    before = getattr(model, method)(X, y).predict(X)
    with pytest.raises(ValueError, match=r"input_layers changed from \[Affine"):
        getattr(model.set_params(input_layers=later), method)(X, y)
    assert_array_equal(model.predict(X), before)


def test_one_scale_is_kept_with_a_warning_for_tables_and_none_for_images():
    with pytest.warns(UserWarning, match="units seem far apart.*that of column 2,"):
        model = small(input_layers=[Affine(3)]).fit(X * [1, 1, 1e-3, 1], y)
    assert np.ptp(model.input_scale_) == 0
    images = load_digits().data[:40]
    images[0, 0] = 0.01
    model = small(input_layers=[Reshape((8, 8))]).fit(images, np.arange(40))
    assert np.ptp(model.input_scale_) == 0
