import copy
import pickle
import warnings

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from stored_models import (
    FOLDER,
    X,
    answers,
    behaviour,
    fitted_models,
    other_objects,
    public_attributes,
    resumed,
)
from support import KINDS, SHORT, response, small, task

from sktangent import TangentMLPRegressor

pytestmark = pytest.mark.filterwarnings(SHORT)
MODELS = ["regressor", "classifier", "multilabel", "autoencoder", "manifold"]
MODELS += ["pipeline", "stream", "chosen"]
OTHERS = ["tangents", "directions", "scorer", "search", "images", "transformation"]
OTHERS += ["report", "network"]
# The format in which each first appears.
OTHERS = dict.fromkeys(OTHERS, 1)
OTHERS |= dict.fromkeys(["activations", "unfitted", "variants", "displays"], 2)
OTHERS |= {"surrogates": 3, "detector": 4, "sketch": 4}
MODELS = dict.fromkeys(MODELS, 1) | {"newton": 2, "surrogate": 2, "reduced": 2}
MODELS |= {"signals": 2, "frozen": 2, "masked": 2}
VERSIONS = range(1, small().__getstate__()["_format_version"] + 1)
each_format = pytest.mark.parametrize("version", VERSIONS)
each_model = pytest.mark.parametrize(
    ("version", "name"),
    [(v, name) for v in VERSIONS for name, first in MODELS.items() if first <= v],
)


def stored(version, name):
    return pickle.loads((FOLDER / f"format-{version}-{name}.pickle").read_bytes())


def assert_all_close(found, expected, rtol=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=rtol, atol=rtol / 1000)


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
        sizes.append(len(pickle.dumps(model)) - len(pickle.dumps(model.cv_results_)))
    assert sizes[1] < sizes[0] + 200


def test_all_that_is_written_is_read(models):
    assert (list(models), list(other_objects())) == (list(MODELS), list(OTHERS))


@each_model
def test_a_released_model_opens_whole(version, name):
    model, expected, attributes = stored(version, name)
    assert attributes <= public_attributes(model)
    assert clone(model).get_params().keys() == model.get_params().keys()
    assert_all_close(answers(model), expected)


@each_model
def test_a_released_model_resumes_as_its_release_did(version, name):
    expected = stored(version, "resumed")[0][name]
    is_single = name == "autoencoder"
    found = resumed(name, stored(version, name)[0])
    is_approximate = is_single or name in ("newton", "surrogate")
    assert_all_close(found, expected, rtol=1e-3 if is_approximate else 1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("version", "name"),
    [(v, name) for v in VERSIONS for name, first in OTHERS.items() if first <= v],
)
def test_other_released_objects_do_what_they_did(version, name):
    thing, expected = stored(version, name)
    found = behaviour(name, thing, stored(version, "regressor")[0])
    # A process's error bars lose digits to cancellation.
    tolerances = {"variants": 1e-6 if version < 3 else 1e-3, "surrogates": 1e-3}
    assert_all_close(found, expected, tolerances.get(name, 1e-9))


@each_format
def test_a_released_skops_file_opens_with_its_trust_list(version):
    trusted = [
        "numpy.dtype",
        "sktangent._autoencoder.TiedAutoencoder",
        "sktangent._classifier.TangentMLPClassifier",
        "sktangent._image.ImageInvariance",
        "sktangent._image.ImageSmoother",
        "sktangent._manifold.ManifoldTangentClassifier",
        "sktangent._pipeline.TangentPipeline",
        "sktangent._regressor.TangentMLPRegressor",
        "sktangent.engine._activations.Tanh",
        "sktangent.engine._affine.Affine",
    ]
    if version > 1:
        trusted += [
            "sktangent._surrogate.TangentSurrogate",
            "sktangent._differential_pca.DifferentialPCA",
            "sktangent._model._frozen.FittedUnits",
            "sktangent._signal.SignalInvariance",
            "sktangent._signal.SignalSmoother",
            "sktangent.engine._activations.SiLU",
            "sktangent.engine._convolution.AveragePooling",
            "sktangent.engine._convolution.Convolution",
            "sktangent.engine._layer.Reshape",
            "sktangent.engine._recurrent.Recurrent",
            "sktangent.engine._subspace.Subspace",
        ]
    models = skops.io.load(FOLDER / f"format-{version}-models.skops", trusted)
    # Stored again, they must need no more trust.
    models = skops.io.loads(skops.io.dumps(models), trusted)
    assert list(models) == [name for name, first in MODELS.items() if first <= version]
    for name in models:
        assert_all_close(answers(models[name]), stored(version, name)[1])


@pytest.mark.parametrize("name", ["regressor", "multilabel", "autoencoder", "stream"])
def test_the_attributes_alone_reproduce_the_prediction(name, models):
    for model in (models[name], stored(1, name)[0]):
        matrices, is_tied = list(model.coefs_), name == "autoencoder"
        matrices += [matrix.T for matrix in matrices[::-1]] * is_tied
        z = (X - model.input_offset_) / model.input_scale_
        for i, layer in enumerate(zip(matrices, model.intercepts_, strict=True), 1):
            z = z @ layer[0] + layer[1]
            is_linear = i == len(matrices) or (is_tied and i == len(model.coefs_))
            z = z if is_linear else z * expit(z)
        z = expit(z) if name in ("multilabel", "autoencoder") else z
        expected = z * model.output_scale_ + model.output_offset_
        assert_allclose(response(model)(X), expected.squeeze(), rtol=1e-9)


def test_a_prediction_follows_an_edit_of_the_attributes(models):
    model = copy.deepcopy(models["regressor"])
    model.coefs_[-1] = 0 * model.coefs_[-1]
    model.intercepts_[-1][:] = 1
    model.output_offset_ = np.array([5.0])
    assert_allclose(model.predict(X), 5 + model.output_scale_[0])


def test_an_unfitted_model_can_be_stored():
    model = copy.deepcopy(TangentMLPRegressor(mu=3))
    assert vars(model) == vars(TangentMLPRegressor(mu=3))


def test_the_manual_lists_every_stored_key(models):
    page = (FOLDER.parents[1] / "docs" / "internals.md").read_text("utf-8")
    things = [
        *models.values(),
        models["pipeline"][0],
        models["reduced"][0],
        *other_objects().values(),
    ]
    keys = set()
    for thing in [*things, other_objects()["tangents"]._X]:
        if type(thing).__module__.startswith("sktangent."):
            state = thing.__reduce_ex__(4)[2]
            keys |= set(state) - set(getattr(thing, "get_params", dict)())
            keys |= {*state.get("_description", ()), *state.get("_resumption", ())}
    assert [key for key in sorted(keys) if f"`{key}`" not in page] == []


def test_a_newer_format_is_refused_with_both_versions(models):
    for thing in [*models.values(), task(TangentMLPRegressor)[2]]:
        state, name = thing.__getstate__(), type(thing).__name__
        message = f"{name} was stored in format version 99.*version {VERSIONS[-1]}"
        with pytest.raises(ValueError, match=message):
            object.__new__(type(thing)).__setstate__(state | {"_format_version": 99})
