"""Where a run starts: its units and its encoding, and what it continues."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from .._data._scaling import Scale, Scaling
from .._data._stream import Stream
from .._model._fitted import FittedModel
from .._training._state import State
from ..engine._layer import Array
from ._features import Features
from ._resuming import Resumption, in_new_units
from ._units import Units, measured, with_late_columns
from ._validation import Data


class Start(NamedTuple):
    """The `data` with their gaps, their `scaling`, and the source's `means`."""

    data: Data
    scaling: Scaling
    means: dict[int, Array]
    stream: Stream | None
    state: State | None = None


def _encoded(
    features: Features,
    scaling: Scaling,
    stream: Stream | None,
    partial: bool,
    most: int,
) -> Start:
    scaling = features.with_levels(scaling, most)
    # One batch of a stream says too little of a level's mean.
    scaling, means = (scaling, {}) if partial else features.with_means(scaling)
    return Start(features.data, scaling, means, stream)


def first_start(
    features: Features,
    units: Units | None,
    fixed: Scale | None,
    partial: bool,
    most: int,
) -> Start:
    """Return a new network's, with up to `most` indicators for a feature.

    Without `units` they stay raw. Frozen layers keep the `fixed` ones that they know.
    """
    data, stream = features.numeric(None), None
    raw = Scaling.identity(data.X.shape[1], data.targets.head.n_outputs)
    scaling = units.first(data) if units else raw
    if fixed is not None:
        scaling = scaling._replace(inputs=fixed)
    elif partial:
        stream = Stream.of(measured(data), data.targets.weights)
    if features.activation:
        scaling = features.with_logarithms(scaling)
    return _encoded(features, scaling, stream, partial, most)


def resumed(
    features: Features,
    units: Units,
    model: FittedModel,
    last: Resumption,
    partial: bool,
    most: int,
) -> Start:
    """Return that of a model which goes on. New levels and gaps start at zero."""
    features, net = features.as_read_by(model), model.architecture
    data = features.numeric(model.inputs.offset)
    kept = Scaling(
        model.inputs, model.outputs, last.constant, last.standardize, net.encoding
    )
    idle: Any = ~net.dense(model.arrays)[0][0][: net.n_features].any(axis=1)
    scaling = with_late_columns(kept, data, idle, last.checks or not partial)
    model = model._replace(inputs=scaling.inputs)
    state, stream = State(model.theta, last.solver, last.n_epochs), None
    if partial and last.stream is not None:
        stream = last.stream.after(measured(data), data.targets.weights)
        if stream.is_outgrown and scaling.standardize:
            revised = units.revised(scaling, data, stream)
            scaling, state = in_new_units(model, state, revised, features.data)
            stream = stream.settled()
    start = _encoded(features, scaling, stream, partial, most)
    encoding = start.scaling.encoding
    if replace(net, encoding=encoding).n_inputs > net.n_inputs:
        wider = FittedModel.of(net, state.theta, scaling).with_encoding(encoding)
        state = state._replace(theta=wider.theta, solver=None)
    return start._replace(state=state)
