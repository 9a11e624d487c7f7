"""What a surrogate leaves out to save time, and its quick path for one row."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktangent import Tangents, TangentSurrogate


def fit(X, y, slopes, **params):
    model = TangentSurrogate(random_state=0, **params)
    return model.fit(X, y, tangents=Tangents.from_jacobian(X, y, slopes))


def power_law(n, seed=0):
    X = np.random.default_rng(seed).uniform([1, 20], [3, 90], (n, 2))
    y = np.sqrt(X[:, 0]) * X[:, 1] ** 2
    return X, y, y[:, None] * [0.5, 2] / X


def test_cv_results_tell_what_was_tried_and_no_more_than_is_asked():
    results = fit(*power_law(20)).cv_results_
    n_folds = dict(zip(results["description"], results["n_folds"], strict=True))
    best = results["weight"].argmax()
    assert "process" in results["description"][best]
    assert n_folds["plane"] < results["n_folds"][best]
    assert_allclose(results["weight"].sum(), 1)
    assert len(fit(*power_law(20), n_members=4).cv_results_["weight"]) == 4 + 1


def test_idle_inputs_do_not_make_it_sure_and_wrong():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(-1, 1, (40, 5)), rng.uniform(-1, 1, (300, 5))
    slopes = np.c_[3 * np.cos(3 * X[:, 0]) + rng.normal(0, 0.2, 40), np.zeros((40, 4))]
    model = fit(X, np.sin(3 * X[:, 0]) + rng.normal(0, 0.07, 40), slopes)
    mean, std = model.predict(new, return_std=True)
    errors = np.abs(mean - np.sin(3 * new[:, 0]))
    assert errors.mean() < 0.05 and np.median(errors / std) < 2.5


@pytest.mark.parametrize(("d", "m"), [(1, 1), (3, 1), (2, 3)])
def test_one_row_gives_what_many_do_from_any_thread(d, m):
    rng = np.random.default_rng(0)
    X, waves = np.exp(rng.uniform(-4, 4, (14, d))), rng.normal(0, 0.3, (d, m))
    y = np.sin(np.log(X) @ waves) * 50 + 7 + rng.normal(0, 1, (14, m))
    model = TangentSurrogate(3, output_bounds=(-20, None), random_state=0).fit(
        X, y.clip(-20)
    )
    for method in (model.predict, model.predict_jacobian):
        single = np.concatenate([method(row[None]) for row in X])
        assert_allclose(single, method(X), rtol=1e-6, atol=1e-6 * np.abs(single).max())
        with ThreadPoolExecutor(4) as pool:
            found = np.concatenate([*pool.map(method, np.tile(X, (20, 1))[:, None])])
        assert_array_equal(found, np.concatenate([single] * 20))
    assert_array_equal(copy.deepcopy(model).predict(X[:1]), model.predict(X[:1]))


def test_a_networks_error_bars_are_the_same_from_any_thread_and_from_a_copy():
    X = np.random.default_rng(0).uniform(-1, 1, (12, 2))
    model = TangentSurrogate(1, random_state=0).fit(X, np.sin(X @ [2, 1]))
    member = model._predictor.committee.members[0]
    probes = [member.observations.probes(count) for count in range(1, 12)]
    single = np.vstack([*map(member.variance, probes)])
    with ThreadPoolExecutor(4) as pool:
        found = np.vstack([*pool.map(member.variance, probes * 20)])
    assert_array_equal(found, np.vstack([single] * 20))
    # Parallel stages send a member as it is, with the sweeps that it keeps.
    assert member._idle
    assert_allclose(copy.deepcopy(member).variance(probes[0]), single[:1], rtol=1e-6)
