import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import SHORT, small, surface

from sktangent import Tangents, make_tangent_pipeline, make_tangent_scorer

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, JACOBIAN = surface()
TANGENTS = Tangents.from_jacobian(X, y, JACOBIAN)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def r2(model, rows):
    true, found = (
        JACOBIAN[rows] * np.ptp(X, axis=0),
        model.predict_jacobian(X[rows]) * np.ptp(X, axis=0),
    )
    return 1 - ((found - true) ** 2).sum() / ((true - true.mean(axis=0)) ** 2).sum()


def search(n_jobs):
    model = make_tangent_pipeline(StandardScaler(), small(solver="lbfgs", max_iter=30))
    found = GridSearchCV(
        model, {"tangentmlpregressor__mu": [0, 1]}, cv=3, n_jobs=n_jobs
    )
    found.set_params(scoring=make_tangent_scorer(TANGENTS), error_score="raise")
    return found.fit(FRAME, y, tangents=TANGENTS)


def test_among_several_metrics_on_held_out_rows(routing):
    folds = KFold(3, shuffle=True, random_state=0)
    scoring = {"values": "r2", "slopes": make_tangent_scorer(TANGENTS)}
    found = cross_validate(
        small(),
        X,
        y,
        cv=folds,
        scoring=scoring,
        params={"tangents": TANGENTS},
        return_estimator=True,
    )
    tests = [test for _, test in folds.split(X)]
    assert_allclose(found["test_slopes"], list(map(r2, found["estimator"], tests)))


def test_sample_weights_count_as_repeats():
    model, counts, scorer = (
        small().fit(X, y),
        np.arange(60) % 3,
        make_tangent_scorer(TANGENTS),
    )
    assert_allclose(
        scorer(model, X, y, sample_weight=counts),
        r2(model, np.repeat(np.arange(60), counts)),
    )
    found = GridSearchCV(
        small(), {}, cv=2, scoring={"r2": "r2", "slopes": scorer}, refit=False
    )
    assert np.isfinite(
        found.fit(X, y, sample_weight=counts).cv_results_["mean_test_slopes"]
    )


def test_the_score_depends_neither_on_units_nor_on_lengths():
    expected, units = r2(small().fit(X, y), slice(None)), np.array([1e4, 1e-3, 7])
    model = small().fit(X * units, 5 * y)
    for tangents in [
        Tangents.from_jacobian(X * units, 5 * y, 5 * JACOBIAN / units),
        Tangents(X * units, np.diag(units)[None], 5 * JACOBIAN, y=5 * y),
    ]:
        assert_allclose(
            make_tangent_scorer(tangents)(model, X * units, 5 * y), expected
        )


def test_unknown_partials_and_repeated_rows():
    model, twice, values = small().fit(X, y), np.vstack([X, X]), np.r_[y, y + 1]
    tangents = Tangents.from_jacobian(
        twice, values, np.vstack([JACOBIAN * np.nan, JACOBIAN])
    )
    assert_allclose(
        make_tangent_scorer(tangents)(model, twice, values), r2(model, slice(None))
    )


def test_refusals():
    scorer = make_tangent_scorer(TANGENTS[:50])
    with pytest.raises(ValueError, match="10 of its 60 rows are not among theirs"):
        scorer(small().fit(X, y), X, y)
    with pytest.raises(ValueError, match="TangentPipeline"):
        scorer(make_pipeline(StandardScaler(), small()).fit(X, y), X[:5], y[:5])
    with pytest.raises(ValueError, match="with targets"):
        make_tangent_scorer(Tangents(X, X[:, None]))


def test_a_search_in_two_processes(routing):
    here, there = search(None), search(2)
    assert there.best_params_ == {"tangentmlpregressor__mu": 1}
    assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (here, there)))


def test_a_search_on_a_dask_cluster():
    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            there = search(2)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) > 0
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search(None), there)))


def mapped_file(tangents):
    array = tangents.targets
    while not isinstance(array, np.memmap):
        array = array.base
    return array.filename, float(tangents.targets[5, 3, 0])


def test_workers_share_one_memory_mapped_copy():
    big = np.random.default_rng(0).standard_normal((20_000, 10))
    tangents = Tangents.from_jacobian(big, big[:, 0], big)
    found = joblib.Parallel(2)(joblib.delayed(mapped_file)(tangents) for _ in range(4))
    assert set(found) == {(found[0][0], big[5, 3])}


def test_the_scorer_gets_routed_weights():
    weights = np.random.default_rng(0).uniform(size=len(X)) ** 4
    scorer, folds = make_tangent_scorer(TANGENTS), [(np.arange(40), np.arange(40, 60))]
    with config_context(enable_metadata_routing=True):
        found = cross_validate(
            small().set_fit_request(sample_weight=False),
            *(X, y),
            cv=folds,
            scoring=scorer,
            params={"sample_weight": weights},
        )
    expected = scorer(small().fit(X[:40], y[:40]), X[40:], y[40:], weights[40:])
    assert_allclose(found["test_score"], expected)
