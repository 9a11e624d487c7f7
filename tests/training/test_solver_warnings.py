"""A solver says when it gives up, and when it has no use for a given value."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import SHORT, small, surface

from sktangent import Tangents

X, y, J = surface(30)


def test_a_failed_line_search_is_reported_unless_it_is_at_the_minimum():
    model = small(solver="lbfgs", activation="relu", max_iter="auto", mu=1, alpha=1e-4)
    with pytest.warns(ConvergenceWarning, match="line search failed.*ABNORMAL"):
        model.fit(X, y, tangents=Tangents.from_jacobian(X, y, J))
    assert model.n_iter_ < model.max_iter_
    model.set_params(hidden_layer_sizes=(), alpha=0).fit(X, y)
    design = np.c_[X, np.ones(30)]
    best = design @ np.linalg.lstsq(design, y, rcond=None)[0]
    assert model.predict(X) == pytest.approx(best)


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("solver", ["lbfgs", "gauss-newton"])
@pytest.mark.parametrize("name", ["batch_size", "learning_rate_init"])
def test_a_full_batch_solver_names_what_it_does_not_use(solver, name):
    with pytest.warns(UserWarning, match=f"{solver}.*does not use {name}=4"):
        model = small(solver=solver, **{name: 4}).fit(X, y)
    assert_array_equal(model.predict(X), small(solver=solver).fit(X, y).predict(X))


@pytest.mark.filterwarnings(SHORT)
def test_auto_uses_a_given_batch_size_even_after_a_full_batch_fit():
    model = small(solver="lbfgs", warm_start=True).fit(X, y)
    model.set_params(solver="auto", batch_size=4).fit(X, y)
    assert model.solver_ in ("adam", "soap") and model.batch_size_ == 4
