import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA, KernelPCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, make_pipeline
from support import SHORT, numerical_jacobian, response, small, surface, task

from sktangent import (
    TangentMLPClassifier,
    TangentMLPRegressor,
    TangentPipeline,
    Tangents,
    TiedAutoencoder,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, JACOBIAN = surface()
TANGENTS = Tangents.from_jacobian(X, y, JACOBIAN)
INVARIANCES = task(TangentMLPClassifier)[2]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
LOG = pre.FunctionTransformer(np.log)


def scaled(step):
    return make_pipeline(pre.StandardScaler(), step)


LOSSLESS = [
    pre.StandardScaler(),
    pre.StandardScaler(with_std=False, copy=False),
    pre.MinMaxScaler((-2, 3), clip=True),
    pre.MaxAbsScaler(),
    pre.RobustScaler(),
    PCA(whiten=True),
    PCA(),
    LOG,
    pre.PolynomialFeatures(2),
    pre.SplineTransformer(),
    pre.PowerTransformer(),
    scaled(Nystroem(n_components=10, random_state=0)),
    scaled(small(TiedAutoencoder, hidden_layer_sizes=(6, 4))),
    make_column_transformer((clone(LOG), [2, 0]), remainder="passthrough"),
    ColumnTransformer(
        [
            ("s", pre.StandardScaler(), slice(1, 3)),
            ("p", "passthrough", [True, False, False]),
        ],
        transformer_weights={"s": 3},
    ),
    FeatureUnion(
        [
            ("pca", PCA(1)),
            ("all", "passthrough"),
            ("no", "drop"),
            ("log", scaled(PCA())),
        ],
        transformer_weights={"pca": 2},
    ),
]
LOSSY = [
    PCA(2),
    TruncatedSVD(2),
    SelectKBest(f_regression, k=2),
    pre.Normalizer(),
    scaled(KernelPCA(2, kernel="rbf")),
    make_column_transformer((pre.StandardScaler(), [0, 1])),
    small(TiedAutoencoder, hidden_layer_sizes=(6, 2)),
]


def name(step):
    return type(step).__name__


def fitted(*steps, X=X, tangents=TANGENTS, **options):
    pipeline = make_tangent_pipeline(*map(clone, steps), small(), **options)
    return pipeline.fit(X.copy() if hasattr(X, "copy") else X, y, tangents=tangents)


class Spy(TangentMLPRegressor):
    def fit(self, X, y, sample_weight=None, tangents=None):
        self.got_ = {"X": X, "sample_weight": sample_weight, "tangents": tangents}
        return super().fit(X, y, sample_weight, tangents)


@pytest.mark.parametrize("step", LOSSLESS + LOSSY, ids=name)
def test_derivatives_match_differences_of_predict(step):
    if step in LOSSLESS:
        model = fitted(step)
    else:  # A projection of raw columns would drown the smallest in rounding.
        model = fitted(pre.MaxAbsScaler(), step, tangents=INVARIANCES)
    inner = (X[:20] + X.mean(axis=0)) / 2
    expected = numerical_jacobian(model.predict, inner)
    scale = np.abs(expected).max(axis=0) + 1e-9
    assert_allclose(model.predict_jacobian(inner) / scale, expected / scale, atol=1e-6)
    along = model.predict_derivative(inner, inner[:, None])
    assert_allclose(along[:, 0], (expected * inner).sum(axis=1), atol=1e-6)
    assert_allclose(
        model.predict_jacobian(inner[:1]) / scale, expected[:1] / scale, atol=1e-6
    )


@pytest.mark.parametrize("step", LOSSY, ids=name)
def test_a_lossy_step_is_refused_for_targets(step):
    with pytest.raises(ValueError, match=rf"\({name(step)}\) loses information"):
        fitted(pre.MaxAbsScaler(), step)


def test_dropping_what_y_does_not_depend_on_loses_nothing():
    for extra, partial, step in [
        (np.ones(60), 5.0, VarianceThreshold()),
        (np.arange(60), 0.0, make_column_transformer(("passthrough", [0, 1, 2]))),
        (np.arange(60), np.nan, make_column_transformer(("passthrough", [0, 1, 2]))),
    ]:
        wide = np.column_stack([X, extra])
        tangents = Tangents.from_jacobian(
            wide, y, np.column_stack([JACOBIAN, np.full(60, partial)])
        )
        assert_allclose(
            fitted(step, X=wide, tangents=tangents).predict(wide), fitted().predict(X)
        )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "tangents", [TANGENTS, INVARIANCES], ids=["targets", "invariances"]
)
@pytest.mark.parametrize(
    "step",
    [
        pre.KBinsDiscretizer(strategy="uniform"),
        pre.QuantileTransformer(n_quantiles=20),
        pre.Binarizer(threshold=1),
        pre.FunctionTransformer(np.round),
        pre.FunctionTransformer(lambda Z: np.abs(Z - X[7])),
        pre.FunctionTransformer(lambda Z: Z + (X[7] < Z)),
    ],
    ids=name,
)
def test_a_step_that_is_not_differentiable_is_named(step, tangents):
    nested = ColumnTransformer([("culprit", step, [0, 1, 2])])
    with pytest.raises(
        ValueError, match=rf"not differentiable.*'culprit' \({name(step)}\)"
    ):
        fitted(nested, tangents=tangents)


@pytest.mark.parametrize("labels", [["u", "v", "w"], [1, 2, 3]])
@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
def test_categorical_columns(labels, container):
    table = container({"a": X[:, 0], "kind": labels * 20, "b": X[:, 1], "c": X[:, 2]})
    step = make_column_transformer(
        (pre.OneHotEncoder(), ["kind"]), (LOG, ["b"]), remainder=pre.StandardScaler()
    )

    def fit(partial):
        jacobian = np.insert(JACOBIAN, 1, partial, axis=1)
        return fitted(
            step, X=table, tangents=Tangents.from_jacobian(table, y, jacobian)
        )

    with pytest.raises(ValueError, match=r"'kind' is categorical.*NaN"):
        fit(1.0)
    model = fit(np.nan)
    found = model.predict_jacobian(table)
    assert np.isnan(found[:, 1]).all()

    def predict(Z):
        return model.predict(
            container({"a": Z[:, 0], "kind": labels * 20, "b": Z[:, 1], "c": Z[:, 2]})
        )

    assert_allclose(
        np.delete(found, 1, axis=1),
        numerical_jacobian(predict, X),
        rtol=1e-4,
        atol=1e-8,
    )


@pytest.mark.parametrize(
    "imputer",
    [
        SimpleImputer(add_indicator=True),
        SimpleImputer(missing_values=-9),
        KNNImputer(),
        KNNImputer(missing_values=-9),
    ],
)
def test_an_imputed_cells_partial_is_unknown(imputer):
    holes = np.zeros(X.shape, bool)
    holes[[2, 5, 5], [0, 1, 2]] = True
    table = np.where(holes, imputer.missing_values, X)
    model = make_tangent_pipeline(imputer, Spy(max_iter=1))
    model.fit(table, y, tangents=Tangents.from_jacobian(table, y, JACOBIAN))
    partials = model[-1].got_["tangents"].targets[:, :3, 0]
    assert_allclose(partials, np.where(holes, np.nan, JACOBIAN))
    assert_array_equal(np.isnan(model.predict_jacobian(table)), holes)


class Cube(TransformerMixin, BaseEstimator):
    def __init__(self, factor=3):
        self.factor = factor

    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        return X**3

    def transform_derivative(self, X, directions):
        return self.factor * X[:, None] ** 2 * directions


def test_a_transformer_can_supply_its_own_derivative():
    right = fitted(Cube())
    partials = right[-1].predict_jacobian(X**3) * 3 * X**2
    assert_allclose(right.predict_jacobian(X), partials, rtol=1e-14)
    with pytest.warns(UserWarning, match=r"'cube'.*not the derivative"):
        doubled = fitted(Cube(6))
    assert_allclose(doubled.predict_jacobian(X), partials, rtol=1e-5)
    with pytest.warns(UserWarning, match=r"'cube'.*not the derivative"):
        fitted(make_pipeline(Cube(6)))


def radial(X):
    return np.asarray(X)[:, None] / 10


@pytest.mark.parametrize("tangents", [None, TANGENTS])
def test_an_invariance_on_the_raw_input_is_pushed_forward(tangents, routing):
    direct = small(invariance=radial).fit(X, y, tangents=tangents)
    piped = fitted(pre.StandardScaler(), X=FRAME, tangents=tangents, invariance=radial)
    assert_allclose(piped.predict(FRAME), direct.predict(X), rtol=1e-6)
    assert piped[:].invariance is radial
    assert piped[1:].invariance is None


def test_weights_and_prefixed_parameters(routing):
    weights = np.arange(60.0)
    scaler, spy = pre.StandardScaler(), Spy(max_iter=1)
    if routing:
        scaler.set_fit_request(sample_weight="scale__sample_weight")
        spy.set_fit_request(sample_weight=True)
    model = TangentPipeline([("scale", scaler), ("skip", "passthrough"), ("net", spy)])
    model.fit(
        X,
        y,
        tangents=TANGENTS,
        sample_weight=weights,
        scale__sample_weight=weights[::-1],
    )
    assert model[-1] is spy
    assert_array_equal(spy.got_["sample_weight"], weights)
    assert_allclose(scaler.mean_, np.average(X, axis=0, weights=weights[::-1]))
    assert spy.got_["tangents"].directions is None
    assert_allclose(spy.got_["tangents"].targets[:, :, 0], JACOBIAN * scaler.scale_)


def test_memory_slicing_output_and_pickling(tmp_path):
    plain = fitted(LOG, PCA(), X=FRAME)
    for _ in range(2):
        cached = fitted(LOG, PCA(), X=FRAME, memory=str(tmp_path))
        assert_array_equal(
            cached.predict_jacobian(FRAME), plain.predict_jacobian(FRAME)
        )
    assert list(tmp_path.rglob("output.pkl"))
    assert_array_equal(
        plain[-1:].predict(plain[:-1].transform(FRAME)), plain.predict(FRAME)
    )
    framed = make_tangent_pipeline(pre.StandardScaler(), PCA(), small()).set_output(
        transform="pandas"
    )
    hidden = framed.fit_transform(FRAME, y, tangents=TANGENTS)
    assert list(hidden.columns) == list(framed.get_feature_names_out())
    reopened = pickle.loads(pickle.dumps(framed))
    assert_allclose(
        reopened.predict_jacobian(FRAME),
        fitted(pre.StandardScaler(), PCA()).predict_jacobian(X),
    )
    with pytest.raises(ValueError, match="feature names"):
        framed.predict_jacobian(FRAME[["c", "b", "a"]])


def test_sparse_rows():
    rows = sparse.csr_array(X)
    model = fitted(pre.MaxAbsScaler(), X=rows)
    assert_allclose(
        model.predict_jacobian(rows), fitted().predict_jacobian(X), rtol=1e-6
    )


@pytest.mark.parametrize("kind", [TangentMLPClassifier, TiedAutoencoder])
def test_other_last_steps(kind):
    _, labels, tangents = task(kind)
    model = make_tangent_pipeline(clone(LOG), small(kind)).fit(
        X, labels, tangents=tangents
    )
    assert_allclose(
        model.predict_jacobian(X),
        numerical_jacobian(response(model), X),
        rtol=1e-4,
        atol=1e-8,
    )


def test_nested_last_steps(routing):
    expected = fitted(pre.StandardScaler(), PCA()).predict_jacobian(X)
    for last in [
        make_tangent_pipeline(PCA(), small()),
        GridSearchCV(make_tangent_pipeline(PCA(), small()), {}, cv=2),
    ]:
        model = make_tangent_pipeline(pre.StandardScaler(), last).fit(
            X, y, tangents=TANGENTS
        )
        assert_allclose(model.predict_jacobian(X), expected, rtol=1e-6)


def test_tangents_are_never_dropped(routing):
    with pytest.raises(ValueError, match=r"'ridge'.*takes no tangents"):
        make_tangent_pipeline(PCA(), Ridge()).fit(X, y, tangents=TANGENTS)
    assert not hasattr(make_tangent_pipeline(PCA(), Ridge()), "predict_jacobian")


@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        lambda step: make_column_transformer((step, [0, 1]), remainder="passthrough"),
        lambda step: FeatureUnion([("only", step)]),
    ],
)
def test_a_nested_imputer_acts_as_a_plain_one(wrap):
    holed = X.copy()
    holed[[0, 5, 6], 1] = -1
    v = np.random.default_rng(0).standard_normal((len(X), 2, 3)) * X.std(axis=0)
    tangents = Tangents(holed, v, np.einsum("nkd,nd->nk", v, JACOBIAN), y=y)
    plain, nested = (
        make_tangent_pipeline(step, small()).fit(holed, y, tangents=tangents)
        for step in (f(SimpleImputer(missing_values=-1)) for f in (clone, wrap))
    )
    assert np.isnan(nested.predict_jacobian(holed)[5, 1])
    assert_allclose(nested.predict_jacobian(holed), plain.predict_jacobian(holed))


def test_a_marker_outside_the_imputed_columns_is_a_value():
    marked = X.copy()
    marked[5, 2] = 0
    step = make_column_transformer(
        (SimpleImputer(missing_values=0), [0, 1]), remainder="passthrough"
    )
    model = make_tangent_pipeline(step, small(outliers="keep")).fit(marked, y)
    assert np.isfinite(model.predict_jacobian(marked)).all()


def test_targets_of_a_reconstruction_are_not_pushed():
    tangents = Tangents.from_jacobian(X, X, np.tile(np.eye(3), (len(X), 1, 1)))
    model = make_tangent_pipeline(pre.StandardScaler(), small(TiedAutoencoder))
    with pytest.raises(ValueError, match="reconstructs the transformed ones"):
        model.fit(X, tangents=tangents)
    alone = small(TiedAutoencoder).fit(X, tangents=tangents)
    assert_allclose(model[1:].fit(X, tangents=tangents).predict(X), alone.predict(X))


def test_a_fold_whose_pairs_all_have_no_weight():
    weights = np.zeros_like(X)
    weights[:5] = 1
    none = Tangents.from_jacobian(X, y, JACOBIAN, weights=weights)[5:]
    model = make_tangent_pipeline(pre.StandardScaler(), small())
    assert not any(model.fit(X[5:], y[5:], tangents=none)[-1].loss_terms_["tangent"])


def test_a_step_that_cannot_be_copied():
    step = pre.StandardScaler()
    step.lock = lock = threading.Lock()
    make_tangent_pipeline(step, small()).fit(X, y, tangents=TANGENTS)
    assert step.lock is lock


def test_a_step_that_gives_nan_is_named():
    pipeline = make_tangent_pipeline(pre.StandardScaler(), LOG, small())
    refusal = pytest.raises(ValueError, match=r"functiontransformer.*gives NaN")
    with np.errstate(invalid="ignore"), refusal:
        pipeline.fit(X, y, tangents=TANGENTS)
