import numpy as np
import pandas as pd
import pytest
from support import surface

from sktangent import Tangents, check_derivatives

X, y, JACOBIAN = surface(80)


def report(jacobian, X=X, y=y):
    return check_derivatives(X, y, Tangents.from_jacobian(X, y, jacobian))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", [0, 0.2])
def test_right_derivatives_raise_no_alarm(seed, noise):
    X, y, jacobian = surface(40, seed)
    jacobian *= 1 + noise * np.random.default_rng(seed).standard_normal(jacobian.shape)
    assert report(jacobian, X, y).suspects == []


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [14, 24])
def test_a_wave_that_turns_between_the_runs_raises_no_alarm(n, seed):
    X = np.random.default_rng(seed).uniform(-3, 3, (n, 3))
    a, b, c = (X := X[X[:, 1].argsort()] if seed % 2 else X).T
    y = np.sin(a) + 3 * np.cos(2.5 * b) + c
    assert report(np.c_[np.cos(a), -7.5 * np.sin(2.5 * b), c**0], X, y).suspects == []


@pytest.mark.parametrize("error", [-1, 2, 180 / np.pi, 1e-3])
@pytest.mark.parametrize("column", range(3))
def test_a_wrong_sign_or_unit_is_found_with_its_factor(column, error):
    (suspect,) = report(JACOBIAN * np.where(np.arange(3) == column, error, 1)).suspects
    assert (suspect.feature, suspect.swapped_with) == (column, None)
    assert suspect.factor == pytest.approx(1 / error, rel=0.05)


def test_swapped_columns_are_named():
    frame = pd.DataFrame(X, columns=["span", "load", "$c$"])
    found = report(JACOBIAN[:, [0, 2, 1]], frame, pd.Series(y, name="drag"))
    assert [(s.feature, s.swapped_with) for s in found.suspects] == [
        ("load", "$c$"),
        ("$c$", "load"),
    ]
    assert "output 'drag' for feature 'load' seem swapped with those for '$c$'" in str(
        found
    )


def test_several_outputs_and_unknown_partials():
    jacobian = np.stack([JACOBIAN, JACOBIAN * [1, -1, 1]], axis=1)
    jacobian[::3], jacobian[:, 0, 2] = np.nan, np.nan
    found = report(jacobian, y=np.column_stack([y, y]))
    assert [(s.output, s.feature) for s in found.suspects] == [(1, 1)]
    assert np.isnan(found.factors[0, 2])


def test_refusals():
    with pytest.raises(ValueError, match="at least 8 distinct rows"):
        report(JACOBIAN[:5], X[:5], y[:5])
    with pytest.raises(ValueError, match="from_jacobian"):
        check_derivatives(X, y, Tangents(X, X[:, None], y[:, None], y=y))


def test_a_steep_rise_between_rows_raises_no_alarm():
    X = np.random.default_rng(0).uniform(size=(300, 10))
    rise = np.exp(12 * (X[:, 0] + X[:, 1] - 2))
    jacobian = 12 * rise[:, None] * (np.arange(10) < 2)
    assert not check_derivatives(
        X, rise, Tangents.from_jacobian(X, rise, jacobian)
    ).suspects


def test_a_wrong_sign_shows_through_monte_carlo_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2000, 1))
    y = X[:, 0] + 0.3 * rng.standard_normal(2000)
    report = check_derivatives(X, y, Tangents.from_jacobian(X, y, -np.ones_like(X)))
    assert [round(suspect.factor) for suspect in report.suspects] == [-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_column_that_spans_decades_raises_no_alarm(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[10 ** rng.uniform(5, 7.3, 60), rng.uniform(0, 1, (60, 3))]
    friction = 15 * X[:, 0] ** -0.2
    y = friction + (X[:, 1:] ** 2).sum(axis=1)
    jacobian = np.c_[-0.2 * friction / X[:, 0], 2 * X[:, 1:]]
    assert report(jacobian, X, y).suspects == []
    assert report(jacobian * [1e3, 1, 1, 1], X, y).suspects[0].feature == 0
