"""Follow a fit: the progress bar of `verbose`, and scikit-learn's callbacks."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ._training import Watch

if TYPE_CHECKING or importlib.util.find_spec("sklearn.callback"):
    from sklearn.callback import CallbackSupportMixin, with_callbacks
else:  # Callbacks came with scikit-learn 1.9.

    class CallbackSupportMixin:
        """Stands in where scikit-learn has no callbacks."""

    def with_callbacks(method):
        """Return the method as it is."""
        return method


__all__ = ["CallbackSupportMixin", "watching", "with_callbacks"]


@contextlib.contextmanager
def watching(
    estimator: Any,
    n_iterations: int,
    attributes: Callable[[], dict[str, Any]],
    **data: Any,
) -> Iterator[Watch]:
    """Yield the function that a run calls after each iteration.

    `attributes` gives the weights of the moment, and `data` the X and y of the fit.
    """
    with (
        _progress(estimator, n_iterations) as show,
        _callbacks(estimator, n_iterations, attributes, data) as notify,
    ):

        def watch(terms: dict[str, float], validation_loss: float | None) -> bool:
            show(terms, validation_loss)
            return notify()

        yield watch


@contextlib.contextmanager
def _progress(estimator: Any, total: int) -> Iterator[Callable[..., None]]:
    if not estimator.verbose:
        yield lambda *report: None
        return
    bar, count = None, 0
    if importlib.util.find_spec("tqdm"):
        from tqdm.auto import tqdm

        bar = tqdm(total=total, desc=estimator.solver_)

    def show(terms: dict[str, float], validation_loss: float | None) -> None:
        nonlocal count
        count += 1
        shown = {"value": terms["value"], "tangent": terms["tangent"]}
        shown |= {"contraction": terms["contraction"]} if terms["contraction"] else {}
        shown |= {} if validation_loss is None else {"validation": validation_loss}
        text = ", ".join(f"{name}={loss:.2e}" for name, loss in shown.items())
        if bar is None:
            print(f"Iteration {count} of {total}: {text}")
        else:
            bar.set_postfix_str(text, refresh=False)
            bar.update()

    with contextlib.nullcontext() if bar is None else bar:
        yield show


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
    root.call_on_fit_task_end(**arguments)
