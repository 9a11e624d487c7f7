import numpy as np
import pandas as pd
import pytest
from autograd import hessian
from autograd import numpy as anp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge
from support import SHORT, numerical_jacobian, small, task

from sktangent import (
    TangentMLPClassifier,
    TangentPipeline,
    TiedAutoencoder,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
Function = pre.FunctionTransformer
X = np.random.default_rng(0).uniform(0.5, 2, (30, 3))
y = np.sin(X).sum(axis=1)


def fitted(*steps, X=X, y=y, kind=None):
    last = small(activation="tanh") if kind is None else small(kind)
    return make_tangent_pipeline(*map(clone, steps), last).fit(X, y)


def network(last, z):
    z = (z - last.input_offset_) / last.input_scale_
    for weights, bias in zip(last.coefs_[:-1], last.intercepts_, strict=False):
        z = anp.tanh(anp.clip(z @ weights + bias, -30, 30))
    return ((z @ last.coefs_[-1] + last.intercepts_[-1]) * last.output_scale_)[0]


@pytest.mark.parametrize(
    ("steps", "function"),
    [
        ([Function(np.log)], lambda model, x: anp.log(x)),
        ([pre.Normalizer()], lambda model, x: x / anp.sqrt(x @ x)),
        (
            [Function(np.log), PCA(2), Function(np.sin)],
            lambda model, x: anp.sin(
                model[1].components_ @ (anp.log(x) - model[1].mean_)
            ),
        ),
        (
            [pre.PolynomialFeatures(3)],
            lambda model, x: anp.prod(x ** model[0].powers_, axis=1),
        ),
        (
            [RBFSampler(n_components=8, random_state=0)],
            lambda model, x: (
                anp.cos(x @ model[0].random_weights_ + model[0].random_offset_) / 2
            ),
        ),
        (
            [make_column_transformer((Function(np.exp), [2]), remainder="passthrough")],
            lambda model, x: anp.array([anp.exp(x[2]), x[0], x[1]]),
        ),
    ],
)
def test_hessians_agree_with_autodiff(steps, function):
    model = fitted(*steps)
    exact = hessian(lambda x: network(model[-1], function(model, x)))
    expected = np.array([exact(x) for x in X[:3]])
    allowed = 1e-7 * np.abs(expected).max()
    for each in (model, TangentPipeline(model.steps)):
        found = each.predict_hessian(X[:3])
        assert_array_equal(found, found.swapaxes(1, 2))
        assert_allclose(found, expected, atol=allowed)
        assert_allclose(each.predict_hessian(X[:1]), expected[:1], atol=allowed)


@pytest.mark.parametrize("n", [1, 5])
def test_affine_steps_add_no_error(n):
    matrix = np.array([[1, 2], [0.5, -3], [7, 0.25]])
    model = fitted(pre.StandardScaler(), PCA(), Function(lambda x: x @ matrix + 1))
    A = (model[1].components_ / model[0].scale_).T @ matrix
    inner = model[-1].predict_hessian(model[:-1].transform(X[:n]))
    assert_allclose(model.predict_hessian(X[:n]), A @ inner @ A.T, rtol=1e-11)


@pytest.mark.parametrize("kind", [TangentMLPClassifier, TiedAutoencoder])
@pytest.mark.parametrize("step", [pre.PowerTransformer(), pre.SplineTransformer()])
def test_several_outputs(kind, step):
    model = fitted(step, y=task(kind, 30)[1], kind=kind)
    inner = (X[:3] + 1) / 2
    expected = numerical_jacobian(model.predict_jacobian, inner, 1e-5)
    allowed = 1e-5 * np.abs(expected).max()
    assert_allclose(model.predict_hessian(inner), expected, atol=allowed)


def test_a_stationary_point_still_bends():
    model = fitted(Function(np.square), pre.StandardScaler(), Function(np.tanh))
    row = np.array([[0.0, 1, 0]])
    expected = numerical_jacobian(model.predict_jacobian, np.vstack([row, X[:1]]), 1e-4)
    assert abs(expected[0, 0, 0]) > 1e-4
    assert_allclose(model.predict_hessian(row), expected[:1], atol=1e-7)


def test_a_saturated_step_has_no_kink():
    model = fitted(Function(np.tanh))
    found = model.predict_hessian([[9.6, 1, 1]])[0]
    assert_allclose(found[0], 0, atol=1e-6 * np.abs(found).max())


@pytest.mark.parametrize(
    "step",
    [
        Function(lambda x: np.abs(x - X[:, 0].max())),
        Function(lambda x: x.clip(None, X[:, 0].max())),
        Function(lambda x: (x - X[:, 0].max()) * np.abs(x - X[:, 0].max()) + x),
        Function(lambda x: x + (x > X[:, 0].max())),
        pre.MinMaxScaler(clip=True),
    ],
    ids=["kink", "flat side", "kink in the slope", "jump", "clip"],
)
def test_a_kink_at_the_row_is_refused_by_name(step):
    model, row = fitted(step), np.array([[X[:, 0].max(), 1, 1]])
    for rows in (row, np.vstack([row - 0.1, row])):
        with pytest.raises(ValueError, match=rf"{type(step).__name__}.*kink"):
            model.predict_hessian(rows)
    expected = numerical_jacobian(model.predict_jacobian, row - 1e-3, 1e-5)
    assert_allclose(model.predict_hessian(row - 1e-3), expected, atol=1e-5)


def test_labels_and_imputed_cells_are_nan():
    table = pd.DataFrame({"a": X[:, 0], "kind": list("pq") * 15, "b": X[:, 1]})
    table.loc[1, "b"] = np.nan
    columns = make_column_transformer(
        (pre.OneHotEncoder(), ["kind"]), remainder=SimpleImputer()
    )
    model = fitted(columns, Function(np.sqrt), X=table)
    found = model.predict_hessian(table[:2])
    known = np.array([[1, 0, 1], [1, 0, 0]], bool)
    assert_array_equal(~np.isnan(found), known[:, None] & known[:, :, None])
    ahead, behind = (
        model.predict_jacobian(table[:2].assign(a=X[:2, 0] + h)) for h in (1e-4, -1e-4)
    )
    assert_allclose(found[:, 0], (ahead - behind) / 2e-4, atol=1e-6)


def test_it_needs_a_last_step_with_hessians():
    assert not hasattr(make_tangent_pipeline(PCA(), Ridge()), "predict_hessian")
