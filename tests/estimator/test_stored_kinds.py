"""Every kind of model that a release could make still opens, and works."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored_kinds import JOBS, answers, stored
from stored_models import FOLDER

from sktangent import TangentSurrogate

VERSIONS = [int(path.name.split("-")[1]) for path in FOLDER.glob("format-*-kinds")]
each_version = pytest.mark.parametrize("version", sorted(VERSIONS))


def assert_same_answers(found, expected):
    assert found.keys() == expected.keys()
    for name, theirs in expected.items():
        ours = np.reshape(found[name], np.shape(theirs))
        # A process's error bars lose digits to cancellation, and exact ones lose more.
        is_bar = name in ("std", "jacobian std", "covariance", "noise")
        size = np.abs(np.nan_to_num(theirs)).max(initial=0)
        margin = size * (0.02 if is_bar else 1e-5)
        assert_allclose(ours, theirs, rtol=0, atol=margin, err_msg=name)


@each_version
@pytest.mark.parametrize("name", JOBS)
def test_it_answers_as_it_did_also_when_stored_again(version, name):
    (model, expected), new = stored(version, name), JOBS[name]().new
    assert_same_answers(answers(model, new), expected)
    assert_same_answers(answers(pickle.loads(pickle.dumps(model)), new), expected)


@each_version
@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_a_surrogate_suggests_rows_of_the_training_types(version, library):
    name = f"{library}_categories"
    model, job = stored(version, name)[0], JOBS[name]()
    rows = model.suggest(n_points=2)
    assert type(rows) is type(job.X)
    for column in ("count", "metal"):
        found, given = rows[column], job.X[column]
        assert (
            found.type == given.type
            if library == "arrow"
            else found.dtype == given.dtype
        )
    assert np.isfinite(model.predict(rows)).all()


@each_version
@pytest.mark.parametrize(
    "name", ["kinked", "biased", "wide", "field", "pandas_categories", "wide_bounded"]
)
def test_a_surrogate_draws_and_goes_on_from_a_warm_start(version, name):
    (model, expected), job = stored(version, name), JOBS[name]()
    assert isinstance(model, TangentSurrogate)
    reach = 5 * expected["std"] + 0.05 * np.std(np.nan_to_num(job.y))
    draws = model.sample_y(job.new, 20)
    assert (np.abs(draws.mean(axis=-1) - expected["value"]) < reach).all()
    job.fit(model.set_params(warm_start=True))
    assert (np.abs(model.predict(job.new) - expected["value"]) < reach).all()
