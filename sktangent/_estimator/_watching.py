"""Follow a fit: the progress bar of `verbose`, and scikit-learn's callbacks."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._selection._plan import Plan
from .._training._monitor import Progress, Watch
from .._training._state import State

if TYPE_CHECKING or importlib.util.find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks
else:  # Callbacks came with scikit-learn 1.9.

    class CallbackSupportMixin:
        """Stands in where scikit-learn has no callbacks."""

    def with_callbacks(method):
        """Return the method as it is."""
        return method


__all__ = [
    "CallbackSupportMixin",
    "part_fits",
    "progress_bar",
    "watching",
    "with_callbacks",
]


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
    metadata = None if weights is None else {"sample_weight": weights}
    data = {"X": X, "y": y, "metadata": metadata}
    total, theta = plan.settings.max_iter, plan.start.theta

    def of_the_moment() -> dict[str, Any]:
        return attributes(plan.start._replace(theta=theta))

    with (
        progress_bar(estimator.verbose, total, plan.settings.solver) as show,
        _callbacks(estimator, total, of_the_moment, data) as notify,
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


@contextlib.contextmanager
def _callbacks(
    estimator: Any, total: int, attributes: Callable[[], Any], data: dict[str, Any]
) -> Iterator[Callable[[], bool]]:
    if not hasattr(estimator, "set_callbacks"):
        yield lambda: False
        return
    # Despite its underscore, this method is scikit-learn's documented way in.
    root = estimator._init_callback_context(max_subtasks=total)
    arguments = {
        "estimator": estimator,
        "reconstruction_attributes": attributes,
        **data,
    }
    root.call_on_fit_task_begin(**arguments)

    def notify() -> bool:
        task = root.subcontext(task_name="iteration")
        task.call_on_fit_task_begin(**arguments)
        return task.call_on_fit_task_end(**arguments)

    yield notify
    # By now the fit is published, so the estimator needs nothing more.
    root.call_on_fit_task_end(**arguments | {"reconstruction_attributes": {}})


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
