"""The paired comparison, the race and the blend, against SciPy and scikit-learn."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from sktangent._inference._ridge import RidgeFit
from sktangent._selection._halving import Candidate, Forecast, Trials
from sktangent._selection._paired import blend_weights, lead

seeds = st.integers(0, 10_000)


@dataclass(eq=False)
class Fixed(Candidate):
    """A candidate with given errors, which notes the folds asked of it."""

    name: str
    errors: np.ndarray
    slopes: np.ndarray | None = None
    others: list = field(default_factory=list)
    asked: list = field(default_factory=list)

    def describe(self):
        return self.name

    def cost(self):
        return 1.0

    def neighbours(self):
        return self.others

    def predict(self, held):
        self.asked.append(held)
        slopes = None if self.slopes is None else self.slopes[held] ** 2
        return Forecast(self.errors[held], slopes)


def trials(budget=np.inf):
    folds = np.array_split(np.arange(200), 5)
    return Trials(folds, lambda _, rows, e: e**2, np.ones(200), budget=budget)


def blended(errors):
    return blend_weights(errors, np.square, np.ones(len(errors[0])))


NOISE = np.random.default_rng(0).normal(size=(12, 200))


@given(seeds, st.integers(8, 200))
def test_a_lead_is_the_paired_t_test_on_the_normal_scale(seed, n):
    ours, theirs = np.random.default_rng(seed).uniform(1, 2, (2, n))
    # The first half percent of the rival's loss counts for nothing.
    test = stats.ttest_rel(theirs - 0.005 * theirs.mean(), ours, alternative="greater")
    assert_allclose(lead(ours, theirs, np.ones(n)), stats.norm.isf(test.pvalue), 1e-6)


def test_equal_models_seldom_have_a_clear_lead():
    pairs = np.random.default_rng(0).normal(size=(2000, 2, 30)) ** 2
    share = np.mean([lead(*pair, np.ones(30)) > 1.5 for pair in pairs])
    assert 0.04 < share < 0.09


def test_one_huge_miss_and_an_overflow_both_lose():
    steady = np.ones(50)
    for miss in (1e6, np.inf, np.nan):
        assert lead(np.r_[0.5 * steady[1:], miss], steady, steady) == -np.inf


def test_a_plain_case_takes_one_fold_and_no_fold_is_fitted_twice():
    race, good, bad = trials(), Fixed("good", 0.1 * NOISE[0]), Fixed("bad", NOISE[0])
    assert race.race([bad, good]) == race.race([good, bad]) == [good]
    assert len(good.asked) == len(bad.asked) == 1
    rows = race.results({good: 1})
    assert [(row["description"], row["weight"]) for row in rows] == [
        ("bad", 0),
        ("good", 1),
    ]
    assert rows[0]["mean_test_score"] == pytest.approx(-np.mean(NOISE[0, :40] ** 2))


def test_neighbours_are_followed_to_the_best_and_no_further():
    rungs = [Fixed(str(bias), NOISE[0] + bias) for bias in (16, 8, 3, 0.01, 5, 0)]
    for i, rung in enumerate(rungs):
        rung.others = rungs[max(i - 1, 0) : i + 2]
    assert trials().race([rungs[1]]) == [rungs[3]]
    assert not rungs[5].asked


def test_close_candidates_are_halved_within_the_budget():
    def entrants():
        return [Fixed(str(i), NOISE[0], family=str(i)) for i in range(12)]

    trials().race(some := entrants())
    counts = [sum(len(one.asked) > fold for one in some) for fold in range(5)]
    assert counts[:2] == [12, 6] and 0 < counts[-1] < 6
    trials(budget=15).race(some := entrants())
    assert sum(len(one.asked) for one in some) == 12


def test_a_handicap_takes_a_lead_to_overcome():
    holder, errors = Fixed("holder", NOISE[0]), 0.99 * NOISE[0] + 0.1 * NOISE[1]
    ahead = lead(errors**2, NOISE[0] ** 2, np.ones(200))
    assert ahead > 0.2
    for handicap in ahead - 0.1, ahead + 0.1:
        race, rival = trials(), Fixed("rival", errors, handicap=handicap)
        race.run([holder, rival], 5)
        assert (race.ranked([holder, rival], 5)[0] is rival) == (handicap < ahead)


def test_derivatives_decide_only_between_those_that_learn_them():
    smooth = Fixed("smooth", NOISE[0], NOISE[1])
    rough = Fixed("rough", 0.98 * NOISE[0], 5 * NOISE[1])
    assert trials().race([rough, smooth]) == [smooth]
    wrong, without = Fixed("wrong", NOISE[0], 0 * NOISE[1]), Fixed("none", NOISE[0] / 3)
    assert trials().race([wrong, without]) == [without]


def test_a_blend_weighs_independent_errors_by_their_precision():
    errors = np.random.default_rng(0).normal(size=(3, 4000)) * np.c_[[30, 1, 2]]
    assert_allclose(blended(errors), [0, 0.8, 0.2], atol=0.01)


def test_a_blend_that_is_no_better_keeps_most_of_the_baseline():
    y, *noises = np.random.default_rng(0).normal(size=(9, 40))
    assert blended([y, *(y - 0.5 * noise for noise in noises)])[0] > 0.5


@pytest.mark.parametrize("shape", [(40, 5), (15, 30)])
def test_ridge_and_its_left_out_rows_are_scikit_learns(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    y = 3 + x[:, :3].sum(axis=1) + rng.normal(size=len(x))
    ours, theirs = RidgeFit.of(x, y[:, None]), RidgeCV(np.logspace(-4, 4, 17)).fit(x, y)
    assert_allclose(ours(x)[:, 0], theirs.predict(x), rtol=1e-7)
    unseen = cross_val_predict(RidgeCV([theirs.alpha_]), x, y, cv=LeaveOneOut())
    assert_allclose(ours.left_out[:, 0], y - unseen, rtol=1e-5)
