import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktangent import AutoencoderDetector, ReconstructionDisplay, TiedAutoencoder

PLANE = np.random.default_rng(9).normal(size=(2, 6))
UNITS = 10.0 ** np.arange(-3, 3)
# It stays at PCA, which is all that rows near a plane need.
QUICK = TiedAutoencoder((8, 2), alpha=0, learning_rate_init=1e-9, max_iter=1)


def rows(n, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) @ PLANE + rng.normal(0, 0.1, (n, 6))
    return (X + shift + 50) * UNITS


def detector(**parameters):
    return AutoencoderDetector(QUICK, random_state=0, **parameters)


def flagged(model, X):
    return np.mean(model.predict(X) == -1)


@pytest.mark.parametrize(("rate", "gaps"), [(0.05, 0), (0.2, 0), (0.05, 0.2)])
def test_false_alarms_come_at_the_rate_asked_for(rate, gaps):
    X = rows(6000)
    X[np.random.default_rng(0).random(X.shape) < gaps] = np.nan
    model = detector(false_alarm_rate=rate).fit(X[:2000])
    assert flagged(model, X[2000:]) == pytest.approx(rate, rel=0.35)


def test_the_defaults_find_rows_off_a_curve_and_beyond_its_end():
    def helix(t):
        noise = np.random.default_rng(len(t)).normal(0, 0.02, (len(t), 4))
        return np.c_[np.cos(t), np.sin(t), t, np.sin(2 * t)] + noise

    t = np.random.default_rng(0).uniform(-2.5, 2.5, 1400)
    model, new = AutoencoderDetector(random_state=0).fit(helix(t[:400])), helix(t[400:])
    assert 0.01 < flagged(model, new) < 0.1
    assert flagged(model, np.random.default_rng(0).permuted(new, axis=0)) > 0.9
    assert flagged(model, helix(np.linspace(3, 4, 50))) == 1


@pytest.mark.parametrize("share", [0, 0.03])
@pytest.mark.parametrize(
    "shift", [12 * PLANE[0], np.eye(6)[2] * 4, np.eye(6)[0] * -999], ids=str
)
def test_odd_rows_are_found_even_if_a_few_were_among_the_training_rows(shift, share):
    model = detector().fit(np.vstack([rows(500), rows(int(500 * share), 1, shift)]))
    assert flagged(model, rows(200, 2, shift)) > 0.9
    assert flagged(model, rows(200, 3, np.eye(6)[0] * 1.5)) > 0.9
    assert flagged(model, rows(1000, 4)) < 0.1


def test_gross_rows_do_not_lift_a_strict_threshold():
    X = np.vstack([rows(1000), rows(30, 1, 100 * np.eye(6)[0])])
    model = detector(false_alarm_rate=0.01).fit(X)
    assert flagged(model, rows(200, 3, np.eye(6)[1] * 1.5)) > 0.9


def test_units_and_storage_change_no_score():
    X, new = rows(100), rows(20, 1, 0.3)
    scores = (model := detector().fit(X)).score_samples(new)
    scaled = make_pipeline(StandardScaler(), detector()).fit(X)
    assert_allclose(scaled.score_samples(new), scores, rtol=1e-4)
    assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(new), scores)
    assert_allclose([model.score_samples([row])[0] for row in new], scores)


@pytest.mark.parametrize("cell", [5.1, 1e308, -1e308])
def test_a_row_that_leaves_a_constant_table_is_unusual(cell):
    model = detector().fit(np.full((30, 3), 5.0))
    assert list(model.predict([[5, 5, 5], [cell, 5, 5], [5, 5, np.nan]])) == [1, -1, 1]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_level_is_odd_if_it_is_unseen_or_does_not_suit_the_row(library):
    def table(X, levels):
        frame = pd.DataFrame(X).add_prefix("x").assign(kind=pd.Categorical(levels))
        return frame if library is pd else pl.from_pandas(frame)

    low, high, new = rows(200), rows(200, 1, 8 * PLANE[0]), rows(50, 2)
    model = detector().fit(table(np.vstack([low, high]), ["a"] * 200 + ["b"] * 200))
    right, gap, *wrong = (
        flagged(model, table(new, [level] * 49 + ["a"])) for level in ("a", None, *"bc")
    )
    assert max(right, gap) < 0.2 and min(wrong) > 0.6


def test_a_column_of_labels_gets_few_indicators():
    X = (
        pd.DataFrame(rows(300))
        .assign(id=pd.Categorical(range(300)))
        .rename(columns=str)
    )
    assert detector().fit(X).autoencoders_[0].n_features_in_ < 50


def test_with_groups_the_rate_holds_for_new_groups():
    X = np.repeat(rows(75), 8, axis=0) * np.random.default_rng(0).normal(
        1, 1e-5, (600, 6)
    )
    model = detector().fit(X, groups=np.arange(600) // 8)
    assert (
        flagged(model, rows(1000, 1)) < 0.12 < flagged(detector().fit(X), rows(1000, 1))
    )


def test_the_display_names_the_column_that_is_off():
    plt = pytest.importorskip("matplotlib.pyplot")
    X = pd.DataFrame(rows(200), columns=list("abcdef"))
    model = detector().fit(X)
    X.loc[7, "b"] += 5 * UNITS[1]
    display = ReconstructionDisplay.from_estimator(model, X)
    assert (display.row_, display.ax_.get_yticklabels()[-1].get_text()) == (7, "b")
    plt.close(display.figure_)


def test_bad_input_is_named_and_changes_nothing():
    X = pd.DataFrame(rows(50), columns=list("abcdef"))
    before = (model := detector().fit(X)).score_samples(X)
    for bad, message in [
        (X.assign(c=np.nan), "no known cell in column 'c'"),
        (X.assign(c="red"), "text in column 'c'.*'category'"),
        (X.assign(c=np.inf), "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(bad)
    assert_array_equal(model.score_samples(X), before)
    for name, value in [("false_alarm_rate", 5), ("autoencoder", "pca")]:
        with pytest.raises(ValueError, match=f"{name}={value!r} is not valid"):
            AutoencoderDetector(**{name: value}).fit(X)
    with pytest.warns(UserWarning, match="needs 999 ordinary rows, and X has 50"):
        detector(false_alarm_rate=0.001).fit(X)


@pytest.mark.parametrize("n", [200, 500, 1500])
def test_rows_with_many_twins_raise_no_more_alarms(n):
    X = np.random.default_rng(0).integers(0, 3, (n + 2000, 4))
    assert flagged(detector().fit(X[:n]), X[n:]) < 0.11


@pytest.mark.parametrize("dtype", ["category", float])
def test_a_missing_level_is_not_unusual_in_itself(dtype):
    X = pd.DataFrame(rows(500)[:, :2], columns=["a", "b"])
    X["kind"] = pd.Series(np.random.default_rng(0).integers(0, 2, 500), dtype=dtype)
    model, new = AutoencoderDetector(random_state=0).fit(X[:200]), X[200:].copy()
    new.loc[:, "kind"] = np.nan
    assert flagged(model, new) < 0.15
