"""The paired comparison, its folds and its blend, against SciPy and scikit-learn."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from sktangent._inference._ridge import RidgeFit
from sktangent._selection._comparison import CLEAR, FoldComparison, deal, lead

seeds = st.integers(0, 10_000)


@dataclass(eq=False)
class Fixed:
    """A candidate with given predictions, which notes the folds asked of it."""

    values: np.ndarray
    asked: list = field(default_factory=list)

    def predict(self, held):
        self.asked.append(held)
        return self.values[held]


def compared(y):
    folds = np.array_split(np.arange(len(y)), 5)
    return FoldComparison(folds, lambda _, found, rows: (found - y[rows]) ** 2)


@given(seeds, st.integers(8, 200))
def test_a_lead_is_the_paired_t_test_on_the_normal_scale(seed, n):
    ours, theirs = np.random.default_rng(seed).uniform(1, 2, (2, n))
    # The first half percent of the rival's loss counts for nothing.
    test = stats.ttest_rel(theirs - 0.005 * theirs.mean(), ours, alternative="greater")
    assert_allclose(lead(ours, theirs, np.ones(n)), stats.norm.isf(test.pvalue), 1e-6)


def test_equal_models_seldom_have_a_clear_lead():
    pairs = np.random.default_rng(0).normal(size=(2000, 2, 30)) ** 2
    share = np.mean([lead(*pair, np.ones(30)) > CLEAR for pair in pairs])
    assert 0.04 < share < 0.09


def test_one_huge_miss_and_an_overflow_both_lose():
    steady = np.ones(50)
    for miss in (1e6, np.inf, np.nan):
        assert lead(np.r_[0.5 * steady[1:], miss], steady, steady) == -np.inf


@given(seeds, st.integers(2, 8))
def test_folds_share_out_each_class(seed, n_folds):
    rng = np.random.default_rng(seed)
    codes = np.r_[rng.integers(3, size=40), 3, 3, 4]
    folds = deal(codes, n_folds, rng)
    assert_array_equal(np.sort(np.concatenate(folds)), np.arange(42))
    counts = [np.bincount(codes[fold], minlength=4) for fold in folds]
    assert np.ptp(counts, axis=0).max() <= 1


def test_a_plain_case_takes_one_fold_and_no_fold_is_fitted_twice():
    y, noise = np.random.default_rng(0).normal(size=(2, 200))
    comparison, good, bad = compared(y), Fixed(y + 0.1 * noise), Fixed(y + noise)
    assert comparison.beats(good, bad)
    assert not comparison.beats(bad, good)
    assert len(good.asked) == len(bad.asked) == 1
    assert comparison.losses(bad).mean() == pytest.approx(np.mean(noise**2))
    assert len(bad.asked) == 5


def test_a_climb_stops_at_the_best_rung():
    y = np.random.default_rng(0).normal(size=200)
    first, *rungs = (Fixed(y + bias) for bias in (4, 8, 2, 0.5, 3, 0))
    assert compared(y).climb(first, rungs[:1], rungs[1:]) is rungs[2]


def test_a_blend_weighs_independent_errors_by_their_precision():
    y, *noises = np.random.default_rng(0).normal(size=(4, 4000))
    sizes = 30, 1, 2
    members = [Fixed(y + s * noise) for s, noise in zip(sizes, noises, strict=True)]
    assert_allclose(compared(y).blend(members), [0, 0.8, 0.2], atol=0.01)


def test_a_blend_that_is_no_better_keeps_most_of_the_humble_model():
    y, *noises = np.random.default_rng(0).normal(size=(9, 40))
    members = [Fixed(0 * y), *(Fixed(0.5 * noise) for noise in noises)]
    assert compared(y).blend(members)[0] > 0.5


@pytest.mark.parametrize("shape", [(40, 5), (15, 30)])
def test_ridge_and_its_left_out_rows_are_scikit_learns(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    y = 3 + x[:, :3].sum(axis=1) + rng.normal(size=len(x))
    ours, theirs = RidgeFit.of(x, y[:, None]), RidgeCV(np.logspace(-4, 4, 17)).fit(x, y)
    assert_allclose(ours(x)[:, 0], theirs.predict(x), rtol=1e-7)
    unseen = cross_val_predict(RidgeCV([theirs.alpha_]), x, y, cv=LeaveOneOut())
    assert_allclose(ours.left_out[:, 0], y - unseen, rtol=1e-5)
