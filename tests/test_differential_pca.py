"""DifferentialPCA against eigenvectors of a Jacobian's mean square."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from support import numerical_jacobian

from sktangent import DifferentialPCA, SpectrumDisplay, Tangents

ESTIMATED = "ignore:DifferentialPCA got no tangents"
rng = np.random.default_rng(0)
X = rng.normal(3, 1, (40, 4))
Y = rng.normal(size=(40, 2))
J = rng.normal(size=(40, 2, 4)) * [3, 1, 0.3, 0.1] @ rng.normal(size=(4, 4))
TANGENTS = Tangents.from_jacobian(X, Y, J)


def fitted(tangents=TANGENTS, n_components=None):
    return DifferentialPCA(n_components).fit(X, tangents=tangents)


def mean_square(jacobian, weights=None):
    return np.average(jacobian.swapaxes(1, 2) @ jacobian, axis=0, weights=weights)


def assert_decomposes(pca, matrix):
    basis, variances = pca.components_, pca.explained_variance_
    np.testing.assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-12)
    np.testing.assert_allclose(basis.T * variances @ basis, matrix, atol=1e-9)
    assert (np.diff(variances) <= 0).all()
    assert (basis.max(axis=1) == np.abs(basis).max(axis=1)).all()
    ratios = variances / np.trace(matrix)
    np.testing.assert_allclose(pca.explained_variance_ratio_, ratios)


def test_a_jacobian_of_several_outputs():
    assert_decomposes(fitted(), mean_square(J))


def test_fewer_gradients_than_features():
    tangents = Tangents.from_jacobian(X[:1], Y[:1], J[:1])
    assert_decomposes(DifferentialPCA().fit(X[:1], Y[:1], tangents), mean_square(J[:1]))
    assert DifferentialPCA(1 - 1e-16).fit(X[:1], Y[:1], tangents).n_components_ == 2


@given(st.integers(0, 99), st.sampled_from([1, 40]), st.integers(4, 6))
def test_directions_that_span_the_features_are_as_good_as_a_jacobian(seed, n, k):
    rng = np.random.default_rng(seed)
    v = rng.normal(size=(n, k, 4))
    targets, weights = v @ J.swapaxes(1, 2), rng.uniform(0.5, 2, 40)
    targets[:, 4:5] = np.nan
    tangents = Tangents(X, v, targets, weights=weights[:, None].repeat(k, axis=1))
    assert_decomposes(fitted(tangents), mean_square(J, weights))


def test_directions_in_units_far_apart():
    v = np.diag([1e-12, 1, 1e12, 1])[None]
    tangents = Tangents(X, v, v @ J.swapaxes(1, 2))
    assert_decomposes(fitted(tangents), mean_square(J))


def test_weights_settle_directions_that_disagree():
    v, targets = np.ones((1, 2, 1)), np.tile([1.0, 5.0], (40, 1))
    tangents = Tangents(X[:, :1], v, targets, weights=np.tile([3, 1], (40, 1)))
    assert_decomposes(DifferentialPCA().fit(X[:, :1], None, tangents), [[2.0**2]])


def test_a_row_counts_for_the_outputs_whose_gradient_it_has():
    holed, weights = J.copy(), np.ones((40, 4))
    holed[:5, 0, 1], holed[5:30, 1], weights[-1, 2] = np.nan, np.nan, 0
    pca = fitted(Tangents.from_jacobian(X, Y, holed, weights=weights))
    expected = mean_square(J[5:-1, :1]) + mean_square(J[np.r_[:5, 30:39], 1:])
    assert_decomposes(pca, expected)
    holed[:30, 0, 1] = np.nan
    with pytest.warns(UserWarning, match="output 0 in 10 of the 40 rows"):
        fitted(Tangents.from_jacobian(X, Y, holed))


def test_a_fraction_picks_the_fewest_that_explain_it():
    shares = np.linalg.eigvalsh(mean_square(J))[::-1] / np.trace(mean_square(J))
    for count, total in enumerate(shares.cumsum()[:3], 1):
        assert fitted(n_components=total - 1e-9).n_components_ == count
        assert fitted(n_components=total + 1e-9).n_components_ == count + 1
    np.testing.assert_allclose(
        fitted(TANGENTS, 2).explained_variance_ratio_, shares[:2]
    )


def test_transform_is_the_affine_map_with_its_inverse_and_derivative():
    pca, whole = fitted(n_components=2), fitted()
    expected = (X - X.mean(axis=0)) @ pca.components_.T
    np.testing.assert_array_equal(pca.transform(X), expected)
    np.testing.assert_array_equal(pca.fit_transform(X, tangents=TANGENTS), expected)
    np.testing.assert_allclose(pca.transform(pca.inverse_transform(expected)), expected)
    np.testing.assert_allclose(whole.inverse_transform(whole.transform(X)), X)
    pushed = pca.transform_derivative(X, np.eye(4)[None]).swapaxes(1, 2)
    np.testing.assert_allclose(pushed, numerical_jacobian(pca.transform, X), atol=1e-8)
    with pytest.raises(ValueError, match="X has 4 columns, and n_components_ is 2"):
        pca.inverse_transform(X)


def test_without_tangents_it_estimates_and_says_so():
    rows = np.random.default_rng(1).normal(size=(1000, 4)) * [1, 1, 2, 1]
    direction = np.array([0.8, 0, 0.6, 0])
    # No linear fit to all rows could find an even function's direction.
    with pytest.warns(UserWarning, match="no tangents"):
        pca = DifferentialPCA(1).fit(rows, (rows @ direction) ** 2)
    assert pca.components_[0] @ direction > 0.99
    with pytest.warns(UserWarning, match="no tangents"):
        pca = DifferentialPCA().fit(X, X @ J[0].T)
    assert_decomposes(pca, mean_square(J[:1]))


FRAME = pd.DataFrame(X, columns=list("abcd"))
FEW = rng.normal(size=(40, 3, 4))


@pytest.mark.parametrize(
    ("tangents", "message"),
    [
        (None, "neither tangents nor y"),
        (J, "bare array"),
        (Tangents(X, J), "needs y's derivatives"),
        (Tangents.from_jacobian(X + 1, Y, J), "made for other data"),
        (Tangents.from_jacobian(X, Y, 0 * J), "all zero"),
        (Tangents.from_jacobian(X, Y, J * [1, 1, np.nan, 1]), "along column 'c'"),
        (Tangents(X, FEW, FEW[:, :, 0]), "directions are too few"),
        (Tangents(X, FEW[:, [0, 1, 2, 2]], X), "directions are too few"),
        (Tangents(X, np.eye(4)[None, [0, 1, 1, 2]], X), "along column 'd'"),
    ],
)
def test_a_refused_fit_says_why_and_changes_nothing(tangents, message):
    pca = fitted()
    before = pickle.dumps(pca)
    with pytest.raises(ValueError, match=message):
        pca.fit(FRAME, tangents=tangents)
    assert pickle.dumps(pca) == before


@pytest.mark.parametrize("n_components", [0, 5, 1.0, 0.0, True, np.nan, "mle"])
def test_bad_n_components(n_components):
    with pytest.raises(ValueError, match=f"n_components={n_components!r}"):
        fitted(n_components=n_components)


def test_it_is_stored_as_plain_data():
    pca = fitted(n_components=2)
    data = skops.io.dumps(pca)
    trusted = skops.io.get_untrusted_types(data=data)
    assert trusted == ["sktangent._differential_pca.DifferentialPCA"]
    assert "_format_version" in pca.__getstate__()
    copy = skops.io.loads(data, trusted=trusted)
    np.testing.assert_array_equal(copy.transform(X), pca.transform(X))


def test_meta_estimators_hand_on_the_tangents(routing):
    params = {"tangents" if routing else "differentialpca__tangents": TANGENTS}
    model = make_pipeline(DifferentialPCA(), Ridge())
    found = cross_validate(model, X, Y, cv=2, params=params, return_estimator=True)
    assert_decomposes(found["estimator"][0][0], mean_square(J[20:]))


@pytest.mark.filterwarnings(ESTIMATED)
@estimator_checks.parametrize_with_checks([DifferentialPCA()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings(ESTIMATED)
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
def test_names_and_containers(check):
    getattr(estimator_checks, check)("DifferentialPCA", DifferentialPCA(2))


def test_the_display_shows_kept_and_dropped_directions():
    shares = fitted().explained_variance_ratio_
    pipeline = make_pipeline(fitted(n_components=1), Ridge())
    display = SpectrumDisplay.from_estimator(pipeline, max_components=3)
    kept, dropped = display.ax_.lines
    np.testing.assert_allclose(kept.get_xydata(), [[1, shares[0]]])
    np.testing.assert_allclose(dropped.get_xydata().T, [[2, 3], shares[1:3]])
    plt.close(display.figure_)
    with pytest.raises(NotFittedError):
        SpectrumDisplay.from_estimator(DifferentialPCA())
    with pytest.raises(ValueError, match="Ridge with 0 DifferentialPCA"):
        SpectrumDisplay.from_estimator(Ridge())


def test_a_wild_partial_is_named_and_does_not_lead():
    rows = np.random.default_rng(0).normal(size=(30, 3))
    direction = np.array([0.6, 0.8, 0])
    values, partials = (
        np.sin(rows @ direction),
        np.outer(np.cos(rows @ direction), direction),
    )
    partials[3, 2] = -999
    tangents = Tangents.from_jacobian(rows, values, partials)
    with pytest.warns(UserWarning, match="set aside.*row 3,"):
        model = DifferentialPCA(1).fit(rows, values, tangents)
    np.testing.assert_allclose(model.components_, [direction], atol=1e-12)
