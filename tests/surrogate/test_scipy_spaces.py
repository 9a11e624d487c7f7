"""Suggested rows keep to what SciPy's distributions, bounds and constraints say."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from sktangent import Tangents, TangentSurrogate

UNIT = np.random.default_rng(0).uniform(size=(14, 2))
BOX = [(0, 10), (0, 10)]
needs_new_classes = pytest.mark.skipif(
    not hasattr(stats, "Binomial"), reason="They came with SciPy 1.16."
)


def fitted(X, y):
    return TangentSurrogate(1, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def bowl():
    """A surrogate whose least value is at (6, 3)."""
    X = 10 * UNIT
    y = ((X - [6, 3]) ** 2).sum(axis=1)
    tangents = Tangents.from_jacobian(X, y, 2 * (X - [6, 3]))
    return TangentSurrogate(1, random_state=0).fit(X, y, tangents=tangents)


def listed(*support):
    return stats.rv_discrete(values=(support, np.ones(len(support)) / len(support)))


@pytest.mark.parametrize("goal", ["minimize", "accuracy"])
@pytest.mark.parametrize(
    ("distribution", "support"),
    [
        (listed(1, 2, 4, 8), [1, 2, 4, 8]),
        (listed(1.5, 2.5, 8.5), [1.5, 2.5, 8.5]),
        (stats.binom(8, 0.5, loc=0.25), np.arange(9) + 0.25),
    ],
)
def test_a_discrete_distribution_gives_its_support(bowl, distribution, support, goal):
    assert set(bowl.suggest([distribution, (0, 10)], 3, goal=goal)[:, 0]) <= set(
        support
    )


def test_candidates_off_the_support_are_passed_over(bowl):
    pool = np.c_[np.arange(1.0, 9), np.full(8, 3)]
    found = bowl.suggest({0: listed(1, 2, 5, 8)}, goal="minimize", candidates=pool)
    assert found[0, 0] == 5


def test_a_histograms_gap_is_kept(bowl):
    gapped = stats.rv_histogram(([1, 0, 1], [0, 5.5, 8, 10]), density=False)
    found = bowl.suggest([gapped, (0, 10)], 3, goal="minimize")[:, 0]
    assert not ((found > 5.5 + 1e-6) & (found < 8 - 1e-6)).any()


@needs_new_classes
def test_the_newer_classes_say_what_they_are(bowl):
    mixture = stats.Mixture([stats.Normal(mu=mu, sigma=0.1) for mu in (1, 3)])
    a, b = bowl.suggest([mixture, stats.Binomial(n=9, p=0.5)], 3, goal="minimize").T
    assert ((a > 0) & (a < 4)).all() and (b % 1 == 0).all()


def test_a_wide_range_is_not_taken_for_integers():
    X = UNIT * [6000, 1] + [20000, 0]
    model = fitted(X, (UNIT[:, 0] - 0.39) ** 2 + UNIT[:, 1])
    found = model.suggest([stats.uniform(20000, 6000), (0, 1)], 3, goal="minimize")
    assert (found[:, 0] % 1 > 0).any()


def test_huge_narrow_floats_stay_floats_within_their_ends():
    X = pd.DataFrame({"n": 1e17 * 1e4 ** UNIT[:, 0], "x": UNIT[:, 1]}, dtype="float32")
    bounds = {"n": stats.loguniform(1e17, 1e21), "x": (0.1, 0.3)}
    found = fitted(X, UNIT.sum(axis=1)).suggest(bounds, 4, goal="maximize")
    assert (found.dtypes == X.dtypes).all()
    wide = found.to_numpy(float)
    assert ((wide >= [1e17, 0.1]) & (wide <= [1e21, 0.3])).all()


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (Bounds([1, 5], [2, 7]), [2, 5]),
        (Bounds(4, 5), [5, 4]),
        (Bounds(ub=[5, 2]), [5, 2]),
        ([(7, None), None], [7, 3]),
    ],
)
def test_scipys_bounds_and_open_ends(bowl, bounds, expected):
    assert_allclose(bowl.suggest(bounds, goal="minimize")[0], expected, atol=0.05)


@pytest.mark.parametrize(
    "limit",
    [
        NonlinearConstraint(np.sum, None, 7),
        LinearConstraint([[1, 1]], None, 7),
        LinearConstraint([[1, 1], [1, -1]], -np.inf, [7, np.inf]),
        [NonlinearConstraint(np.prod, None, None), LinearConstraint([[1, 1]], 7, 7)],
        NonlinearConstraint(lambda x: x.sum() - 7, 0, 0),
        NonlinearConstraint(lambda x: 1e-12 * x.sum(), -np.inf, 7e-12),
        NonlinearConstraint(lambda x: np.inf if x[1] > 4 else x.sum(), -np.inf, 7),
        NonlinearConstraint(lambda x: np.nan if x[1] > 4 else x.sum(), -np.inf, 7),
        NonlinearConstraint(lambda x: np.inf if x[0] < 1 else 7 - x.sum(), 0, np.inf),
        {"type": "ineq", "fun": lambda x, most: most - x.sum(), "args": (7,)},
        Bounds(0, [5, 2]),
    ],
)
def test_each_way_to_state_a_limit_gives_the_optimum_on_it(bowl, limit):
    (found,) = bowl.suggest(BOX, goal="minimize", input_constraints=limit)
    assert found.sum() <= 7 + 1e-7
    assert_allclose(found, [5, 2], atol=0.2)


def test_a_constraint_holds_where_most_of_the_box_is_infinite(bowl):
    limit = NonlinearConstraint(lambda x: np.inf if x[0] > 3 else x[1], -np.inf, 2)
    found = bowl.suggest(BOX, 3, goal="minimize", input_constraints=limit)
    assert (found <= [3, 2 + 1e-7]).all()


@pytest.mark.parametrize(
    "limit",
    [
        LinearConstraint([[1, 0]], ub=1e-6),
        NonlinearConstraint(lambda x: x[0] - 1e-6, None, 0),
    ],
)
def test_a_tolerance_follows_the_limit_and_not_the_box(limit):
    model = fitted(np.c_[1e-8 * 1e10 ** UNIT[:, 0], UNIT[:, 1]], UNIT.sum(axis=1))
    pool = np.c_[np.geomspace(1e-8, 100, 41), np.full(41, 0.5)]
    for candidates in (pool, None):
        found = model.suggest(
            [(1e-8, 100), (0, 1)],
            goal="maximize",
            candidates=candidates,
            input_constraints=limit,
        )
        assert 1e-7 < found[0, 0] <= 1.0001e-6


def test_limits_of_the_wrong_number_are_named(bowl):
    with pytest.raises(ValueError, match=r"input_constraints.*1 value.*3 limits"):
        bowl.suggest(input_constraints=NonlinearConstraint(np.sum, 0, [1, 2, 3]))
