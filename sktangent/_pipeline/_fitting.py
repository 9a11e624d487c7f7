"""Follow a Pipeline's own fit, step by step, without taking it over."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_memory, has_fit_parameter

from .._estimator._fitted import FittedNetwork
from .._tangents import Tangents, with_row_weights
from .._utils._tables import as_table
from .._utils._warning import warn
from .._utils._wrappers import is_skipped, unfrozen
from ._differences import numbers
from ._links import Link, Note, kind_of, spare
from ._survey import report, sample, survey
from ._transport import FittedStep, repeats, transport


def takes_tangents(step: Any) -> bool:
    """Tell whether a last step, or an estimator inside it, has this fit parameter."""
    parts = [step, *getattr(step, "get_params", dict)().values()]
    return any(has_fit_parameter(part, "tangents") for part in parts)


def learns_from_tangents(step: Any) -> bool:
    """Tell whether a step before the last is to be given the tangents.

    A network is not: there it makes features, and its tangents would be of those.
    """
    if isinstance(step, FittedNetwork) or not has_fit_parameter(step, "tangents"):
        return False
    if isinstance(step, Pipeline):
        return any(learns_from_tangents(part) for _, part in step.steps)
    return True


def resumes(last: Any) -> bool:
    """Tell whether a last step will continue from an earlier fit."""
    if isinstance(last, Pipeline):
        return bool(last.steps) and resumes(last.steps[-1][1])
    # Other libraries' estimators resume as they do in any Pipeline.
    return takes_tangents(last) and bool(
        getattr(last, "warm_start", False)
        and getattr(last, "__sklearn_is_fitted__", bool)()
    )


class FitObserver:
    """Stands in for a pipeline's memory, through which each transformer is fitted.

    So it sees the very rows and metadata that each step takes, can add the tangents,
    and can leave a step as it is.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        notes: Note,
        sets: Sequence[Tangents],
        weights: Any = None,
    ) -> None:
        self.memory = check_memory(pipeline.memory)
        self.location = getattr(self.memory, "location", "elsewhere")
        self.waiting = [pair for pair in pipeline.steps[:-1] if not is_skipped(pair[1])]
        self.resumes = resumes(pipeline.steps[-1][1])
        self.is_surveyed = bool(sets) or takes_tangents(pipeline.steps[-1][1])
        self.earlier, self.sets, self.weights = notes, sets, weights
        self.notes: dict[str, Any] = {}
        self.stages: list[FittedStep] = []

    def tangents_for(self, X: Any, y: Any) -> Tangents:
        """Return the tangents for X, the output of the steps fitted so far."""
        return transport(self.stages, X, y, self.sets)

    def cache(self, fit_one: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """Wrap the function with which the pipeline fits and applies a transformer."""
        cached = self.memory.cache(fit_one, **options)

        def followed(step: Any, X: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
            name, before = self.waiting.pop(0)
            params = {method: dict(some) for method, some in kwargs["params"].items()}
            if self.sets and learns_from_tangents(step):
                tangents = self.tangents_for(X, y)
                if not any("sample_weight" in some for some in params.values()):
                    tangents = with_row_weights(tangents, self.weights)
                for method in ("fit", "fit_transform"):
                    params.setdefault(method, {}).setdefault("tangents", tangents)
                kwargs["params"] = type(kwargs["params"])(**params)

            def fit(step: Any) -> tuple[Any, Any]:
                rows = spare(X) if self.sets or self.resumes else X
                return cached(step, rows, y, *args, **kwargs)

            few = sample(X) if self.is_surveyed else None
            Z = self._resumed(name, before, X, params, fit) if self.resumes else None
            if Z is not None and name in self.earlier:
                step, self.notes[name] = before, self.earlier[name]
            else:
                Z, step = fit(step) if Z is None else (Z, before)
                self.notes[name] = survey(Link(name, unfrozen(step)), few)
                self.notes[name]["settings"] = _settings(step)
                report(name, self.notes[name])
            if self.sets:
                link = Link(name, unfrozen(step), self.notes[name])
                self.stages.append(_stage(link, as_table(X), as_table(Z), params))
            return Z, step

        return followed

    def _resumed(
        self, name: str, step: Any, X: Any, params: Any, fit: Callable[[Any], Any]
    ) -> Any:
        """Return a step's output in the earlier fit's coordinates, or warn."""
        then, now = self.earlier.get(name, {}).get("settings"), _settings(step)
        link = _with_metadata(Link(name, unfrozen(step)), X, params)
        if then is not None and then != now:
            changed = sorted(key for key in then | now if then.get(key) != now.get(key))
            cause = f"its {', '.join(changed)} changed"
        else:
            try:
                Z = link.transform(X)
            except (ValueError, AttributeError) as error:
                cause = f"it cannot transform these rows as it is ({error})"
            else:
                # If a new fit finds the same map, take its rows: they may be cross-fit.
                with contextlib.suppress(TypeError, ValueError):
                    rows, twin = fit(clone(step))
                    again = link._replace(step=twin).transform(X)
                    if np.array_equal(numbers(again), numbers(Z), equal_nan=True):
                        return rows
                return Z
        warn(
            f"Step {link} is refitted, because {cause}. So the warm start may continue "
            "in other coordinates than it was trained in. Restore the step, or start "
            "anew with warm_start=False."
        )
        return None


def _settings(step: Any) -> dict[str, str]:
    """Return a step's class and parameters, in words that survive pickling."""
    parameters: dict[str, Any] = getattr(unfrozen(step), "get_params", dict)()
    return {"class": kind_of(step)} | {
        key: str(value)
        if isinstance(value, str | int | float | np.number | None)
        or (isinstance(value, tuple) and all(map(np.isscalar, value)))
        else getattr(value, "__name__", type(value).__name__)
        for key, value in parameters.items()
    }


def _with_metadata(link: Link, X: Any, params: Any) -> Link:
    """Return the link with those of a fit's metadata that `transform` takes."""
    given = params.get("fit_transform", {}) | params.get("transform", {})
    given.pop("tangents", None)
    if not given:
        return link
    taken = set(inspect.signature(link.step.transform).parameters)
    taken |= get_routing_for_object(link.step).consumes("transform", given)
    fixed, per_row = {}, {}
    for key in taken & given.keys():
        value = given[key]
        if np.shape(value)[:1] == as_table(X).shape[:1]:
            per_row[key] = value if hasattr(value, "shape") else np.asarray(value)
        else:
            fixed[key] = value
    return link._replace(metadata=fixed, row_metadata=per_row)


def _stage(link: Link, X: Any, Z: Any, params: Any) -> FittedStep:
    given, rows = _with_metadata(link, X, params), np.arange(min(X.shape[0], 16))
    # A fit_transform may or may not hand its metadata on to transform.
    if given is not link and (given.metadata or given.row_metadata):
        with contextlib.suppress(TypeError):
            given = link if repeats(link, X, Z, rows, 1e-6).all() else given
    return FittedStep(given, X, Z, learns_from_tangents(link.step))
