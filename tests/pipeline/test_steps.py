"""Directions follow the very function that each step computes, at any row."""

import pickle
import tracemalloc
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA, FactorAnalysis, KernelPCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.random_projection import GaussianRandomProjection
from support import SHORT, numerical_jacobian, small

from sktangent import ImageSmoother, TangentPipeline, Tangents, make_tangent_pipeline

pytestmark = pytest.mark.filterwarnings(SHORT)
Function = pre.FunctionTransformer
X = np.random.default_rng(3).uniform(-2, 2, (40, 3))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


class Total(RegressorMixin, BaseEstimator):
    """Predicts the sum of its columns, so that a Jacobian shows the steps' alone."""

    __metadata_request__fit: ClassVar = {"tangents": True}

    def fit(self, X, y, tangents=None):
        self.X_, self.tangents_ = X, tangents
        return self

    def predict(self, X):
        return np.asarray(X).sum(axis=1)

    def predict_jacobian(self, X):
        return np.ones(X.shape)

    def predict_derivative(self, X, directions):
        return directions.sum(axis=2) + np.zeros((len(X), 1))


def summed(rows, *steps, partials=None, **params):
    y = np.arange(len(rows), dtype=float)
    if partials is not None:
        params["tangents"] = Tangents.from_jacobian(rows, y, partials)
    return make_tangent_pipeline(*steps, Total()).fit(rows, y, **params)


def fitted_sliced_assembled(model):
    return [model, pickle.loads(pickle.dumps(model))[:], TangentPipeline(model.steps)]


def log_of_one_plus(x):
    return np.log(1 + x)


def exp_minus_one(x):
    return np.exp(x) - 1


def line_plus_log(x):
    return x + np.log(x)


def line_plus_tanh(x):
    return x + np.tanh(x)


def cube(x):
    return x**3


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (np.exp, np.exp),
        (exp_minus_one, np.exp),
        (log_of_one_plus, lambda x: 1 / (1 + x)),
        (np.cos, lambda x: -np.sin(x)),
        (cube, lambda x: 3 * x**2),
    ],
)
def test_a_lone_row_near_zero(function, slope):
    for model in fitted_sliced_assembled(summed(X / 3, Function(function))):
        for tiny in (0, 1e-300, 3e-17, -1e-13, 1e-9):
            row = np.array([[tiny, 0.5, 2 * tiny]])
            assert_allclose(model.predict_jacobian(row), slope(row), atol=1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_a_zero_in_an_extreme_unit(unit):
    model = summed(X * unit, Function(lambda x: np.exp(x / unit)))
    for each in (model, TangentPipeline(model.steps)):
        assert_allclose(each.predict_jacobian(np.zeros((1, 3))) * unit, 1, rtol=1e-6)


@pytest.mark.parametrize("d", [1, 30])
@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (np.log, lambda x: 1 / x),
        (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
        (np.reciprocal, lambda x: -(x**-2.0)),
        (line_plus_log, lambda x: 1 + 1 / x),
        (line_plus_tanh, lambda x: 2 - np.tanh(x) ** 2),
        (np.cbrt, lambda x: np.cbrt(x) / (3 * x)),
    ],
)
def test_many_decades_are_smooth_and_rows_do_not_affect_each_other(function, slope, d):
    rows = np.geomspace(1e-8, 1e8, 25)[:, None] * np.arange(1, d + 1)
    model = summed(rows, Function(function), partials=slope(rows))
    assert_allclose(model[-1].tangents_.targets, 1, rtol=1e-6)
    for each in fitted_sliced_assembled(model):
        together = each.predict_jacobian(rows)
        assert_allclose(together, slope(rows), rtol=1e-6)
        assert_allclose(each.predict_jacobian(rows[3:4]), together[3:4], rtol=1e-12)


def test_a_step_that_refuses_to_leave_its_domain():
    rows = np.geomspace([1e-5, 1], [1e4, 2], 30)
    step = pre.PowerTransformer("box-cox", standardize=False)
    found = summed(rows, step).predict_jacobian(rows)
    assert_allclose(found, rows ** (step.lambdas_ - 1), rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i8"])
def test_small_integers(dtype, container):
    counts = np.arange(60, dtype=dtype).reshape(30, 2)
    slope = 1 / (1.0 + counts)
    model = summed(container(counts), Function(np.log1p), partials=slope)
    assert_allclose(model[-1].tangents_.targets, 1, rtol=1e-7)
    assert_allclose(model.predict_jacobian(container(counts)), slope, rtol=1e-7)


def test_a_row_just_beside_a_clip_takes_its_own_side():
    model = summed(X, Function(lambda x: x.clip(0, None)))
    assert_allclose(model.predict_jacobian([[-1e-7, 1e-7, 0]]), [[0, 1, 1]])


@pytest.mark.parametrize("step", [Nystroem(n_components=4), KernelPCA(2, kernel="rbf")])
def test_rounding_inside_a_step_is_no_kink(step):
    # Kernels expand |x - c|², which loses digits far from zero.
    near, far = (
        summed(rows, clone(step).set_params(random_state=0)).predict_jacobian(rows)
        for rows in (X, X + 300)
    )
    assert_allclose(far, near, atol=1e-5)


class SineOfSelection(VarianceThreshold):
    def transform(self, X):
        return np.sin(super().transform(X))


class SineOfColumns(ColumnTransformer):
    def transform(self, X):
        return np.sin(super().transform(X))

    def fit_transform(self, X, y=None):
        return np.sin(super().fit_transform(X, y))


class SineOfPipeline(Pipeline):
    def transform(self, X):
        return np.sin(super().transform(X))

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)


class SineOfImage(ImageSmoother):
    def transform(self, X):
        return np.sin(super().transform(X))


class SineOfScaler(pre.StandardScaler):
    def transform(self, X):
        return np.sin(super().transform(X))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        SineOfSelection(),
        SineOfColumns([("all", pre.MaxAbsScaler(), [2, 0, 1])]),
        SineOfPipeline([("only", pre.MaxAbsScaler())]),
        SineOfScaler(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_subclass_that_overrides_transform(step, nested):
    step = make_union(make_pipeline(clone(step))) if nested else clone(step)
    model = summed(X, step)
    for each in (model, model[:], TangentPipeline(model.steps)):
        expected = numerical_jacobian(model.predict, X)
        assert_allclose(each.predict_jacobian(X), expected, atol=1e-7)


def test_a_subclass_that_inherits_a_derivative():
    images = X.reshape(30, 4)
    model = summed(images, SineOfImage((2, 2)))
    expected = numerical_jacobian(model.predict, images)
    assert_allclose(model.predict_jacobian(images), expected, atol=1e-7)


@pytest.mark.parametrize("key", [[0], ["a"], slice(1), [True, False, False]], ids=str)
def test_a_column_transformer_finds_its_columns_in_another_table(key):
    step = make_column_transformer((Function(np.exp), key), remainder=Function(np.sin))
    model = summed(FRAME, step)
    other = FRAME.assign(extra=1.5)[["c", "extra", "a", "b"]]
    a, b, c = X.T
    expected = np.stack([np.cos(c), 0 * a, np.exp(a), np.cos(b)], axis=1)
    assert_allclose(model.predict_jacobian(other), expected, atol=1e-9)


def test_a_frozen_step_keeps_its_rule_and_spares_the_rows():
    scaler = pre.StandardScaler(copy=False).fit(3 * X)
    rows = X.copy()
    model = summed(rows, FrozenEstimator(scaler), partials=np.ones_like(X))
    assert_array_equal(
        model.predict_jacobian(rows), np.tile(1 / scaler.scale_, (40, 1))
    )
    assert_array_equal(rows, X)
    assert_allclose(model[-1].tangents_.targets[0, :, 0], scaler.scale_)
    with pytest.raises(ValueError, match="bins or ranks"):
        summed(X, FrozenEstimator(pre.Binarizer().fit(X)), partials=X)


class Gain(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X, gain=1.0):
        return np.sinh(X) * gain

    def fit_transform(self, X, y=None, gain=1.0):
        return self.fit(X).transform(X, gain)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("gain", [7.0, np.linspace(1, 5, 40)[:, None]], ids=["1", "n"])
def test_metadata_routed_to_transform(gain, nested):
    with sklearn.config_context(enable_metadata_routing=True):
        step = Gain().set_transform_request(gain=True)
        step = make_pipeline(step) if nested else step
        model = summed(X, step, partials=np.cosh(X), gain=gain)
    assert_allclose(model[-1].X_, np.sinh(X) * gain)
    assert_allclose(model[-1].tangents_.targets[:, :, 0] * gain, 1, rtol=1e-8)


def test_a_prefixed_parameter_that_reaches_transform():
    model = summed(X, Gain(), partials=np.cosh(X), gain__gain=4.0)
    assert_allclose(model[-1].tangents_.targets, 1 / 4, rtol=1e-8)


def test_a_step_whose_rows_depend_on_each_other_is_named():
    with pytest.raises(ValueError, match=r"'functiontransformer'.*on the others"):
        summed(X, Function(lambda x: x / x.sum(axis=0)), partials=X)


def test_a_randomized_solvers_error_is_no_other_function():
    rows = np.random.default_rng(0).standard_normal((60, 40))
    pca = PCA(3, svd_solver="randomized", iterated_power=0, random_state=0)
    model = summed(rows, pca, tangents=np.ones((1, 1, 40)))
    assert_allclose(model[-1].tangents_.directions[0, 0], pca.components_.sum(axis=1))


def test_a_wide_step_is_differenced_a_few_rows_at_a_time():
    rng = np.random.default_rng(0)
    rows, v = rng.standard_normal((2, 110, 20))
    matrix = rng.standard_normal((20, 2000)) / 5
    model = summed(rows, Function(lambda x: np.square(x @ matrix)), tangents=v[:, None])
    expected = 2 * (rows @ matrix) * (v @ matrix)
    assert_allclose(model[-1].tangents_.directions[:, 0], expected, atol=1e-8)


def marked(marker):
    rows = X.copy()
    rows[[4, 9], [1, 2]] = marker
    return rows


@pytest.mark.parametrize(
    ("marker", "steps"),
    [
        (-99, [KNNImputer(missing_values=-99)]),
        (-99, [FrozenEstimator(SimpleImputer(missing_values=-99).fit(X))]),
        (-99, [Function(np.negative), SimpleImputer(missing_values=99)]),
        (-99, [Function(lambda x: np.where(x == -99, np.nan, x)), SimpleImputer()]),
        (np.nan, [Function(np.exp), SimpleImputer(add_indicator=True)]),
    ],
)
def test_an_imputers_marker_is_sought_in_its_own_input(marker, steps):
    rows, holes = marked(marker), np.isnan(marked(np.nan))
    model = summed(rows, *map(clone, steps), partials=np.ones_like(X))
    assert_array_equal(np.isnan(model[-1].tangents_.targets[:, :3, 0]), holes)
    assert_array_equal(np.isnan(model.predict_jacobian(rows)), holes)


def test_gaps_pass_through_a_wide_curved_step():
    rows = np.random.default_rng(0).uniform(-1, 1, (10, 30))
    rows[[2, 7], [0, 11]] = np.nan
    model = summed(rows, Function(np.sin), SimpleImputer())
    assert_allclose(model.predict_jacobian(rows), np.cos(rows), rtol=1e-9)


def test_a_raw_value_that_equals_a_later_imputers_marker_is_known():
    rows = marked(0.0)
    model = summed(rows, Function(np.exp), SimpleImputer(missing_values=0))
    assert_allclose(model.predict_jacobian(rows), np.exp(rows))


def test_a_clip_on_a_constant_column():
    rows = np.column_stack([X[:, 0], np.full(40, 5.0)])
    model = summed(rows, pre.MinMaxScaler((0, 3), clip=True))
    new = np.array([[0, 4.5], [0, 5.5], [0, 6.5]])
    assert_allclose(model.predict_jacobian(new)[:, 1], [0, 3, 0])


def test_directions_are_pushed_at_the_cross_fitted_rows():
    np.random.seed(0)  # noqa: NPY002  The folds' own seed has no name in all versions.
    table = pd.DataFrame({"kind": list("pqrs") * 10, "x": 5 + X[:, 0]})
    partials = np.column_stack([np.full(40, np.nan), np.ones(40)])
    encoder = pre.TargetEncoder(target_type="continuous", smooth=0, cv=2)
    steps = [
        make_column_transformer((encoder, ["kind"]), remainder="passthrough"),
        pre.PolynomialFeatures(interaction_only=True, include_bias=False),
    ]
    last = summed(table, *steps, partials=partials)[-1]
    assert not np.allclose(last.X_[:, 0], steps[0].transform(table)[:, 0], atol=0.1)
    assert_allclose(last.tangents_.directions[:, 1, 2], last.X_[:, 0])
    with pytest.raises(ValueError, match=r"'pipeline'.*TargetEncoder"):
        summed(table, make_pipeline(*steps), partials=partials)


def test_an_affine_step_is_exact_but_not_beyond_its_bend():
    matrix = np.array([[1, 2], [0.5, -3], [7, 0.25]])
    model = summed(X, Function(lambda x: (x @ matrix + 100).clip(0, 200)))
    assert_allclose(model.predict_jacobian(X)[0], matrix.sum(axis=1), rtol=1e-14)
    assert_allclose(model.predict_jacobian([[0, 0, 50.0]])[0], matrix[:, 1])


@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(),
        pre.MinMaxScaler(clip=True),
        Function(np.arcsinh),
        make_column_transformer((Function(np.exp), [5, 2]), remainder=SimpleImputer()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_column_wise_steps_need_no_array_of_features_squared(step):
    rows = np.random.default_rng(0).standard_normal((20, 2000))
    rows[3, 7] = np.nan if isinstance(step, SimpleImputer) else 0
    tracemalloc.start()
    model = summed(rows, clone(step), partials=np.ones_like(rows))
    found = model.predict_jacobian(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000**2
    assert model[-1].tangents_.directions is None
    move = np.zeros(2000)
    move[5] = 1e-6
    inner = np.argsort(rows[:, 5])[1:-1]
    expected = (model.predict(rows + move) - model.predict(rows - move)) / 2e-6
    assert_allclose(found[inner, 5], expected[inner], rtol=1e-5)


SMOOTH = [
    pre.StandardScaler(),
    pre.RobustScaler(),
    pre.MinMaxScaler(clip=True),
    pre.MaxAbsScaler(),
    pre.Normalizer(),
    pre.PowerTransformer(),
    pre.PolynomialFeatures(2, include_bias=False),
    pre.SplineTransformer(n_knots=3),
    Function(np.tanh),
    Function(np.arcsinh),
    Function(np.abs),
    SimpleImputer(add_indicator=True),
    KNNImputer(),
    VarianceThreshold(),
    SelectKBest(f_regression, k=1),
    PCA(),
    PCA(1, whiten=True),
    TruncatedSVD(1, random_state=0),
    FactorAnalysis(1),
    GaussianRandomProjection(1, random_state=0),
    KernelPCA(2, kernel="rbf", random_state=0),
    Nystroem(n_components=4, random_state=0),
    RBFSampler(n_components=4, gamma=0.1, random_state=0),
]
ROUGH = [pre.Binarizer(), pre.QuantileTransformer(n_quantiles=10)]
STEPS = st.recursive(
    st.sampled_from(SMOOTH * 3 + ROUGH),
    lambda steps: st.one_of(
        st.builds(make_pipeline, steps, steps),
        st.builds(make_union, steps, steps),
        st.builds(
            lambda first, rest: make_column_transformer((first, [0]), remainder=rest),
            steps,
            steps | st.just("passthrough"),
        ),
    ),
    max_leaves=3,
)


@settings(max_examples=40, phases=[Phase.generate])
@given(st.lists(STEPS, min_size=1, max_size=3), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_random_pipelines_agree_with_differences_or_are_refused(steps, seed):
    rng = np.random.default_rng(seed)
    rows = rng.uniform(-1, 2, (30, 3)) * [1, 3, 0.3]
    y, new = np.sin(rows).sum(axis=1), rng.uniform(0, 1, (4, 3)) * [1, 3, 0.3]
    # Unscaled, so that a component of mere round-off does not drown the reference.
    last = small(max_iter=1, standardize=False)
    model = make_tangent_pipeline(*map(clone, steps), last)
    try:
        make_pipeline(*map(clone, steps)).fit_transform(rows, y)
    except ValueError:  # scikit-learn has no use for this one either.
        return
    try:
        model.fit(rows, y, tangents=Tangents.from_jacobian(rows, y, np.cos(rows)))
    except ValueError as error:
        assert any(repr(name) in str(error) for name, _ in model.steps)
        model.fit(rows, y)
    try:
        found = model.predict_jacobian(new)
    except ValueError as error:
        assert "bins or ranks" in str(error)
        return
    expected = numerical_jacobian(model.predict, new)
    allowed = 1e-5 * np.abs(expected).max() + 1e-7
    assert_allclose(found, expected, atol=allowed)
    assert_allclose(model.predict_jacobian(new[2:3]), expected[2:3], atol=allowed)
