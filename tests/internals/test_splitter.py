"""The splitter, and the related rows that it finds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.stats import qmc
from sklearn.metrics import homogeneity_score

from sktangent._data._related import related_rows
from sktangent._data._splitter import Splitter

seeds = st.integers(0, 10_000)


def related(X):
    return related_rows(X.__getitem__, *X.shape)


@given(seeds, st.integers(2, 8))
def test_folds_share_out_each_class_but_one_of_a_single_row(seed, n_folds):
    rng = np.random.default_rng(seed)
    codes = np.r_[0, 0, 1, 1, 2, 2, rng.integers(3, size=34), 3, 3, 4]
    folds = Splitter(np.arange(43), codes).folds(n_folds, rng)
    assert_array_equal(np.sort(np.concatenate(folds)), np.arange(42))
    counts = [np.bincount(codes[fold], minlength=4) for fold in folds]
    assert np.ptp(counts, axis=0).max() <= 1


@given(seeds, st.floats(0.05, 0.45))
def test_no_part_splits_a_group_or_takes_a_whole_class(seed, share):
    rng = np.random.default_rng(seed)
    groups = rng.integers(-1, 20, size=80)
    splitter = Splitter(groups, classes := groups % 3, rng.normal(size=80))
    for parts in splitter.folds(4, rng), splitter.holdouts(share, rng, 2):
        assert len(np.unique(np.concatenate(parts))) == sum(map(len, parts)) > 0
        for part in parts:
            assert -1 not in groups[part]
            assert not np.isin(np.delete(groups, part), groups[part]).any()
            assert set(np.delete(classes, part)) == set(classes)


@pytest.mark.parametrize(("n", "d"), [(60, 3), (300, 100), (4000, 6)])
def test_the_rows_of_a_specimen_are_found_in_any_order(n, d):
    rng = np.random.default_rng(0)
    specimens = rng.permutation(np.arange(n) // 4)
    X = rng.normal(size=(n, d))[specimens] + 0.02 * rng.normal(size=(n, d))
    assert homogeneity_score(related(X), specimens) > 0.97


@pytest.mark.parametrize("d", [1, 2, 5, 50])
@pytest.mark.parametrize("n", [12, 100, 1000])
def test_independent_rows_have_no_relatives(n, d):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(n, d))
    tables = normal, np.exp(2 * normal), normal.cumsum(axis=1), 1.0 * (normal > 0)
    for X in *tables, qmc.LatinHypercube(d, seed=0).random(n):
        assert related(X) is None
