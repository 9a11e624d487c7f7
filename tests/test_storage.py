import copy
import pickle
import warnings

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from stored_models import (
    FOLDER,
    LABELS,
    X,
    answers,
    fitted_models,
    public_attributes,
    y,
)
from support import KINDS, SHORT, response, small, task

from sktangent import TangentMLPRegressor, _storage

pytestmark = pytest.mark.filterwarnings(SHORT)
FIXTURES = sorted(FOLDER.glob("*.pickle"))


def through_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def through_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops.io.dump(model, path)
    untrusted = skops.io.get_untrusted_types(file=path)
    assert all(name.startswith(("sktangent.", "numpy.dtype")) for name in untrusted)
    return skops.io.load(path, trusted=untrusted)


ROUND_TRIPS = [through_pickle, through_joblib, through_skops]


@pytest.fixture(scope="module")
def models():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Training stopped")
        return fitted_models()


@pytest.mark.parametrize("round_trip", ROUND_TRIPS)
def test_a_round_trip_predicts_identically(round_trip, models, tmp_path):
    for name, model in models.items():
        twin = round_trip(model, tmp_path / name)
        for found, expected in zip(answers(twin), answers(model), strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("round_trip", ROUND_TRIPS)
@pytest.mark.parametrize("kind", KINDS)
def test_training_resumes_as_if_never_stored(kind, round_trip, tmp_path):
    X, y, tangents = task(kind)
    model = small(kind, warm_start=True).fit(X, y, tangents=tangents)
    twin, before = round_trip(model, tmp_path / "model"), response(model)(X)
    for each in (model, twin):
        each.fit(X, y, tangents=tangents).partial_fit(X, y, tangents=tangents)
    assert_array_equal(response(twin)(X), response(model)(X))
    assert not np.allclose(response(twin)(X), before)


@pytest.mark.parametrize("kind", KINDS)
def test_the_state_is_plain_data_and_does_not_grow_with_the_rows(kind):
    def check(value):
        if isinstance(value, dict | list | tuple):
            assert type(value) in (dict, list, tuple)
            for entry in value.values() if isinstance(value, dict) else value:
                check(entry)
        else:
            assert isinstance(value, np.ndarray | str | int | float | None)

    sizes = []
    for n in (60, 3000):
        X, y, tangents = task(kind, n)
        model = small(kind).fit(X, y, tangents=tangents)
        check(model.__getstate__())
        sizes.append(len(pickle.dumps(model)))
    assert sizes[1] < sizes[0] + 20


def test_every_format_has_its_fixtures(models):
    versions = range(1, _storage.FORMAT_VERSION + 1)
    expected = {f"format-{version}-{name}" for version in versions for name in models}
    assert {path.stem for path in FIXTURES} == expected


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_released_model_opens_whole_and_trains_on(path):
    model, expected, attributes = pickle.loads(path.read_bytes())
    assert attributes <= public_attributes(model)
    assert model.get_params()
    for found, stored in zip(answers(model), expected, strict=True):
        assert_allclose(found, stored, rtol=1e-9, atol=1e-12)
    name = path.stem.rpartition("-")[2]
    if name not in ("manifold", "pipeline"):
        done = len(model.loss_curve_)
        targets = {"regressor": y, "multilabel": X > 0.5}.get(name, LABELS)
        model.set_params(warm_start=True, max_iter=2).fit(X, targets)
        assert len(model.loss_curve_) == done + 2


def test_a_newer_format_is_refused_with_both_versions(models, monkeypatch):
    current = _storage.FORMAT_VERSION
    for model in models.values():
        with monkeypatch.context() as later:
            later.setattr(_storage, "FORMAT_VERSION", 99)
            stored = pickle.dumps(model)
        with pytest.raises(ValueError, match=f"version 99.*version {current}"):
            pickle.loads(stored)


def test_migrations_run_in_order(models, monkeypatch):
    stored, current = pickle.dumps(models["regressor"]), _storage.FORMAT_VERSION
    steps = {
        current: lambda name, state: state.update(trail=[name]),
        current + 1: lambda name, state: state["trail"].append("second"),
    }
    monkeypatch.setattr(_storage, "MIGRATIONS", steps)
    monkeypatch.setattr(_storage, "FORMAT_VERSION", current + 2)
    assert pickle.loads(stored).trail == ["TangentMLPRegressor", "second"]


def test_an_unfitted_model_can_be_stored():
    model = copy.deepcopy(TangentMLPRegressor(mu=3))
    assert vars(model) == vars(TangentMLPRegressor(mu=3))
