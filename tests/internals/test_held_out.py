import numpy as np
import pytest
from support import surface
from surrogate.test_self_checks import broken, fit, quick, square

from sktangent._inference._breaks import Breaks
from sktangent._inference._observations import Observations
from sktangent._surrogate._calibration import Calibration
from sktangent._surrogate._held_out import HeldOut, folds_of
from sktangent._surrogate._recipes._network import NetworkMember


def table(X, y, slopes):
    targets = np.c_[y, slopes][:, :, None]
    d = X.shape[1]
    return Observations(X, np.eye(d)[None], targets, 1 + 0 * targets, np.ones(d, bool))


def test_no_fit_has_seen_the_rows_that_it_predicts(monkeypatch):
    of, asked = HeldOut.of.__func__, []

    def spy(cls, fit, observations, rows, *rest):
        if isinstance(fit, NetworkMember) and len(rows):
            ours, seen = observations.x[rows], fit.observations
            theirs = seen.x[seen.weights.any(axis=(1, 2))]
            asked.append((ours[:, None] == theirs).all(axis=2).any())
        return of(cls, fit, observations, rows, *rest)

    monkeypatch.setattr(HeldOut, "of", classmethod(spy))
    X, y, slopes = surface(14)
    X, y, slopes = (np.concatenate([a, a]) for a in (X, y, slopes))
    fit(quick(1), X, y + 0.01 * np.cos(np.arange(28) ** 2), slopes)
    assert len(asked) >= 2  # a member predicts several folds
    assert not any(asked)


def test_every_output_keeps_a_value_beside_the_folds():
    X = square(30)
    seen = table(X, X[:, 0], X)
    weights = np.tile(seen.weights, 2)
    weights[2:, :, 1] = 0
    seen = seen._replace(targets=np.tile(seen.targets, 2), weights=weights)
    folds = folds_of(seen, 0, np.arange(30))
    assert len({*np.concatenate(folds)}) == sum(map(len, folds)) > 6
    assert not any({0, 1} <= {*fold} for fold in folds)


@pytest.mark.parametrize(("of_values", "of_slopes"), [(0.3, 0.3), (1, 4), (8, 1)])
def test_the_widening_is_the_factor_that_the_errors_have(of_values, of_slopes):
    X, rng = square(1500), np.random.default_rng(1)
    seen, sizes = table(X, X[:, 0], X), np.array([of_values, of_slopes, of_slopes])
    errors = (sizes * rng.standard_normal((1500, 3)))[:, :, None]
    held = HeldOut(np.arange(1500), errors, 1 + 0 * errors, 1e-5 + 0 * errors)
    found = Calibration.of(held, seen, held.noises[0], 0, Breaks.none(2)).std_scale
    # The derivatives borrow from the values, and no bar is narrowed.
    assert 0.6 < found.max() / max(sizes.max(), 1) < 1.5
    assert np.sign(round(np.log(found[0, 0] / found[1, 0]), 1)) == np.sign(
        of_values - of_slopes
    )


@pytest.mark.parametrize(("jump", "bend"), [(0, 0), (0, -6), (2, 0)])
def test_breaks_are_the_segments_that_cross_them(jump, bend):
    X = square(80)
    breaks = Breaks.of(table(X, *broken(X, jump, bend)))
    assert (len(breaks.outputs) > 0) == bool(jump or bend)
    assert (np.prod(breaks.ends[..., 0] - 0.5, axis=0) < 0).all()
    assert len(breaks.jumping()) == bool(jump)
