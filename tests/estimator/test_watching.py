import importlib.util
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from support import KINDS, SHORT, UNHELPED, response, small, task

from sktangent import (
    ManifoldTangentClassifier,
    TangentMLPRegressor,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, TANGENTS = task(TangentMLPRegressor)


@pytest.fixture
def callback():
    return pytest.importorskip("sklearn.callback")


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_bar_shows_each_term_and_the_time_left(solver, capsys):
    model = small(solver=solver, early_stopping=True, verbose=True)
    terms = model.fit(X, y, tangents=TANGENTS).loss_terms_
    shown = capsys.readouterr().err
    assert "5/5" in shown
    assert "<00:00" in shown
    assert (
        f"value={terms['value'][-1]:.2e}, tangent={terms['tangent'][-1]:.2e}" in shown
    )
    assert f"validation={-model.validation_scores_[-1]:.2e}" in shown


def test_without_tqdm_each_iteration_gets_a_line(capsys, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    small(verbose=True).fit(X, y)
    assert (
        capsys.readouterr().out.splitlines()[-1].startswith("Iteration 5 of 5: value")
    )


def test_a_quiet_fit_prints_nothing(capsys):
    small().fit(X, y)
    assert capsys.readouterr() == ("", "")


class Spy:
    """Scores each iteration's model, and asks to stop after some."""

    def __init__(self, limit=np.inf):
        self.scores, self.limit = [], limit

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(
        self, estimator, context, *, X=None, y=None, fitted_estimator=None
    ):
        if context.task_name == "iteration":
            self.scores.append(fitted_estimator.score(X, y))
        return len(self.scores) >= self.limit


@pytest.mark.parametrize("kind", KINDS)
def test_a_callback_sees_the_model_of_the_moment_and_can_stop_it(kind, callback):
    X, y, tangents = task(kind)
    # From scikit-learn 1.10 a callback must inherit the base class.
    spy = type("Spy", (Spy, callback.FitCallback), {})(limit=3)
    model = small(kind, learning_rate="constant", alpha=1e-3, mu=1)
    model.set_callbacks(spy).fit(X, y, tangents=tangents)
    assert model.n_iter_ == 3
    for epochs, score in enumerate(spy.scores, 1):
        plain = small(kind, learning_rate="constant", alpha=1e-3, mu=1, max_iter=epochs)
        assert_allclose(score, plain.fit(X, y, tangents=tangents).score(X, y))
    assert_array_equal(response(model)(X), response(plain)(X))


def monitor_of(callback, is_routed=False):
    """Return a monitor of R², and a function that reads its log."""
    scorer = make_scorer(r2_score)
    if is_routed:
        scorer.set_score_request(sample_weight=True)
    # The first parameter is scoring in scikit-learn 1.9, and scoring_train after it.
    first = next(iter(inspect.signature(callback.ScoringMonitor).parameters))
    monitor = callback.ScoringMonitor(**{first: {"r2": scorer}})
    name = "data_as_pandas" if first == "scoring" else "train_scores_as_pandas"
    return monitor, lambda: getattr(monitor.get_logs(), name)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_scikit_learns_bar_and_monitor_inside_a_search(in_pipeline, callback, capsys):
    monitor, read = monitor_of(callback)
    model = small().set_callbacks(monitor)
    model = make_tangent_pipeline(StandardScaler(), model) if in_pipeline else model
    search = GridSearchCV(model, {}, cv=2, error_score="raise")
    search.set_callbacks(callback.ProgressBar(max_propagation_depth=None))
    search.fit(X, y, tangents=TANGENTS)
    assert "TangentMLPRegressor" in capsys.readouterr().out
    log = read()
    assert (log["task_name"] == "iteration").sum() == 3 * 5
    assert np.isclose(log["r2"], search.score(X, y)).any()


def test_a_monitor_scores_with_the_weights(callback, routing):
    weights = np.arange(60.0) ** 3
    monitor, read = monitor_of(callback, routing)
    model = small().set_callbacks(monitor).fit(X, y, weights, TANGENTS)
    assert np.isclose(read()["r2"], model.score(X, y, weights)).any()
    assert not np.isclose(read()["r2"], model.score(X, y)).any()


def test_without_callbacks_an_iteration_opens_no_task(callback, monkeypatch):
    monkeypatch.delattr(callback.CallbackContext, "subcontext")
    assert small().fit(X, y).n_iter_ == 5


def propagated(callback, note, depth):
    """Return a callback that calls `note` after each task, down to some depth."""
    members = {"on_fit_task_end": note, "max_propagation_depth": depth}
    if hasattr(callback, "AutoPropagatedCallbackMixin"):  # From scikit-learn 1.10.
        bases = callback.AutoPropagatedCallbackMixin, callback.FitCallback
        return type("Spy", (Spy, *bases), members)()
    return type("Spy", (Spy, callback.AutoPropagatedCallback), members)()


@pytest.mark.filterwarnings(UNHELPED)
@pytest.mark.parametrize("depth", [0, 1, None])
def test_callbacks_reach_the_manifolds_parts_to_their_depth(depth, callback):
    seen = set()

    def note(self, estimator, context):
        seen.add(type(estimator))

    spy = propagated(callback, note, depth)
    model = ManifoldTangentClassifier(small(KINDS[2]), small(KINDS[1]))
    model.set_callbacks(spy).fit(X, y > y.mean())
    assert seen == {ManifoldTangentClassifier, *KINDS[1:] * (depth != 0)}


@pytest.mark.parametrize("tangents", [None, TANGENTS])
def test_a_pipelines_last_step_is_one_level_down(tangents, callback):
    seen = set()

    def note(self, estimator, context):
        seen.add(type(estimator).__name__)

    spy = propagated(callback, note, 1)
    pipeline = make_tangent_pipeline(StandardScaler(), small()).set_callbacks(spy)
    pipeline.fit(X, y, tangents=tangents)
    assert seen - {"StandardScaler"} == {"TangentPipeline", "TangentMLPRegressor"}
