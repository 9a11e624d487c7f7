"""Follow a fit: the progress bar of `verbose`, and scikit-learn's callbacks."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter

from .._selection._plan import Plan
from .._training._monitor import Progress, Watch
from .._training._state import State

if TYPE_CHECKING or importlib.util.find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin as CallbackSupportMixin
    from sklearn.callback import with_callbacks as with_callbacks
else:  # Callbacks came with scikit-learn 1.9.

    class CallbackSupportMixin:
        """Stands in where scikit-learn has no callbacks."""

    def with_callbacks(method):
        """Return the method as it is."""
        return method


@contextlib.contextmanager
def watching(
    estimator: Any,
    plan: Plan,
    attributes: Callable[[State], dict[str, Any]],
    X: Any,
    y: Any,
    weights: Any,
) -> Iterator[Watch]:
    """Yield the function that a run calls after each iteration.

    `attributes` makes the estimator of the moment. The rest are the fit's arguments.
    """
    total, theta = plan.settings.max_iter, plan.start.theta

    def of_the_moment() -> dict[str, Any]:
        return attributes(plan.start._replace(theta=theta))

    with (
        progress_bar(estimator.verbose, total, plan.settings.solver.name) as show,
        _callbacks(estimator, total, of_the_moment, X, y, weights) as notify,
    ):

        def watch(progress: Progress) -> bool:
            nonlocal theta
            theta = progress.theta
            if estimator.verbose:
                show(_summary(progress))
            return notify()

        yield watch


def _summary(progress: Progress) -> str:
    terms = progress.terms
    shown = {"value": terms.value, "tangent": terms.tangent}
    if terms.contraction:
        shown["contraction"] = terms.contraction
    if progress.validation_loss is not None:
        shown["validation"] = progress.validation_loss
    return ", ".join(f"{name}={loss:.2e}" for name, loss in shown.items())


@contextlib.contextmanager
def progress_bar(
    verbose: bool | int, total: int, title: str, unit: str = "Iteration"
) -> Iterator[Callable[[str], None]]:
    """Yield a function that counts one step and shows a text: on a bar, or a line."""
    if not verbose:
        yield lambda text: None
    elif importlib.util.find_spec("tqdm"):
        from tqdm.auto import tqdm

        with tqdm(total=total, desc=title) as bar:

            def show(text: str) -> None:
                bar.set_postfix_str(text, refresh=False)
                bar.update()

            yield show
    else:
        count = itertools.count(1)
        yield lambda text: print(f"{unit} {next(count)} of {total}: {text}")


def _metadata(estimator: Any, weights: Any) -> list[Any]:
    """Return the metadata for the hooks at a task's beginning and at its end."""
    given = None if weights is None else {"sample_weight": weights}
    if given and get_config()["enable_metadata_routing"]:
        # From scikit-learn 1.10 a callback has to ask for them, as a step does.
        router = estimator.get_metadata_routing()
        if isinstance(router, MetadataRouter):
            routed = router.route_params(caller="fit", params=given)["callback"]
            return [routed[f"on_fit_task_{when}"] for when in ("begin", "end")]
    return [given, given]


@contextlib.contextmanager
def _callbacks(
    estimator: Any,
    total: int,
    attributes: Callable[[], Any],
    X: Any,
    y: Any,
    weights: Any,
) -> Iterator[Callable[[], bool]]:
    # A task's context costs time, in scikit-learn 1.10 the more the later it comes.
    if not any("callbacks" in name and some for name, some in vars(estimator).items()):
        yield lambda: False
        return
    # Despite its underscore, this method is scikit-learn's documented way in.
    root = estimator._init_callback_context(max_subtasks=total)
    shared = {"estimator": estimator, "X": X, "y": y}
    begin, end = (
        shared | {"metadata": some, "reconstruction_attributes": attributes}
        for some in _metadata(estimator, weights)
    )
    root.call_on_fit_task_begin(**begin)

    def notify() -> bool:
        task = root.subcontext(task_name="iteration")
        task.call_on_fit_task_begin(**begin)
        return task.call_on_fit_task_end(**end)

    yield notify
    # By now the fit is published, so the estimator needs nothing more.
    root.call_on_fit_task_end(**end | {"reconstruction_attributes": {}})


@contextlib.contextmanager
def part_fits(
    estimator: Any, n_parts: int, X: Any, y: Any
) -> Iterator[Callable[[str, Any], contextlib.AbstractContextManager[Any]]]:
    """Yield a function that opens a named task, in which a part gets the callbacks."""
    if not hasattr(estimator, "set_callbacks"):
        yield lambda name, part: contextlib.nullcontext()
        return
    root = estimator._init_callback_context(max_subtasks=n_parts)
    root.call_on_fit_task_begin(estimator=estimator, X=X, y=y)

    @contextlib.contextmanager
    def fitting(name: str, part: Any) -> Iterator[None]:
        task = root.subcontext(task_name=name)
        with task.propagate_callback_context(part):
            task.call_on_fit_task_begin(estimator=estimator)
            yield
            task.call_on_fit_task_end(estimator=estimator)

    yield fitting
    root.call_on_fit_task_end(
        estimator=estimator, X=X, y=y, reconstruction_attributes={}
    )
