"""What other libraries hand over, and what they must get back untouched."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from support import KINDS, SHORT, UNHELPED, response, small, task

from sktangent import (
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
)

pytestmark = pytest.mark.filterwarnings(SHORT, UNHELPED)


def manifold():
    return ManifoldTangentClassifier(
        small(TiedAutoencoder), small(TangentMLPClassifier)
    )


def ordered(array, order):
    """Return an array that names its byte order, as one from a MATLAB file does."""
    return array.astype(array.dtype.newbyteorder(order))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_named_byte_order_changes_nothing(kind, standardize, order):
    X, y, _ = task(kind)
    X, rng = X / X.std(axis=0), np.random.default_rng(0)
    plain = [X, y, rng.uniform(1, 2, len(X)), rng.normal(size=(len(X), 1, 3))]
    found = []
    for X, y, weights, v in plain, [ordered(np.asarray(a), order) for a in plain]:
        model = small(kind, standardize=standardize, alpha=1e-4, mu=1)
        model.fit(X, y, weights, Tangents(X, v)).partial_fit(X, y)
        answers = response(model)(X), model.predict_derivative(X[:1], v[:1])
        found.append(np.concatenate([answer.ravel() for answer in answers]))
    assert_allclose(*found, atol=1e-9)


def test_a_surrogate_takes_a_named_byte_order():
    X = ordered(np.linspace(0, 1, 8)[:, None], "<")
    y, slopes = ordered(X[:, 0] ** 2, ">"), ordered(2 * X, ">")
    model = TangentSurrogate(2, random_state=0)
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))
    assert_allclose(model.predict(ordered(X, ">")), y, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_count_alike_with_routing_on(kind):
    X, y, tangents = task(kind)
    weights = np.arange(len(X))
    expected = response(small(kind).fit(X, y, weights, tangents))(X)
    with sklearn.config_context(enable_metadata_routing=True):
        found = response(small(kind).fit(X, y, weights, tangents))(X)
    assert_array_equal(found, expected)


def test_the_manifold_classifier_fits_with_routing_on(routing):
    X, y, _ = task(TangentMLPClassifier)
    marked = np.where(np.arange(len(y)) % 2, np.unique(y, return_inverse=True)[1], -1)
    assert manifold().fit(X, marked).predict(X).shape == y.shape


def test_fits_in_threads_leave_the_warning_filters_alone():
    X, y, _ = task(TangentMLPClassifier)
    codes, before = np.unique(y, return_inverse=True)[1], list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: manifold().fit(X, codes), range(4)))
    assert ("ignore", None, Warning, None, 0) not in set(warnings.filters) - set(before)


def test_a_masked_duration_is_named():
    X, y, _ = task(KINDS[0])
    durations = np.ma.masked_array(y.astype(int).astype("m8[s]"), np.arange(60) == 5)
    with pytest.raises(ValueError, match="row 5"):
        small().fit(X, durations)
