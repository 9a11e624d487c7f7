"""Choose the units of a fit, keep them in later ones, and say what is doubtful."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data._counting import counting, weights_of_counting
from .._data._round_off import judged
from .._data._scaling import Columns, Scale, Scaling, with_units_from_targets
from .._data._stream import Stream
from .._data._tails import gross_entries
from .._model._heads import Task
from .._utils._warning import listed, warn
from ..engine._layer import Array
from ._validation import Data

# Under one scale, a column this many times narrower than another is all but unseen.
_FAR_APART = 100
# A channel with less than this share of the widest one's spread is in another unit.
_NARROW_CHANNEL_SHARE = 0.25


def named(mask: Array, data: Data) -> str:
    """Return some columns of X as a message shows them."""
    names = data.columns.get("feature_names_in_")
    shown = [repr(j if names is None else names[j]) for j in np.where(mask)[0].tolist()]
    return f"column{'s' * (len(shown) > 1)} {listed(shown, 5, ', ')}"


def round_off(data: Data, columns: Columns, asked: Any = True) -> Array:
    """Return the mask of columns that vary by round-off alone. Warn of a guess."""
    values, weights, *_ = data.targets
    assert values is not None
    pairs = data.tangents[0]._pairs if data.tangents else None
    found, guess = judged(data.X, values, weights, pairs, columns, asked)
    # A column that rests at zero, as a blurred image's edge does, surprises nobody.
    guess = guess & ~(found & (columns.low == 0) & (8 * columns.mean < columns.high))
    if guess.any():
        outcome = (
            "y shows no sign of depending on that, so it is taken as constant."
            if found[guess].all()
            else "These rows are too few to tell it from a constant, so it counts."
        )
        warn(
            f"X varies by as little as round-off does in {named(guess, data)}. "
            f"{outcome} If it is round-off, drop or round the column. If it is real, "
            "subtract the column's offset or give it a larger unit."
        )
    return found


class Units(NamedTuple):
    """How an estimator scales: whether X has `one_scale`, and `one_offset` too.

    Each of its `n_channels` then has its own offset, and a faint one its own scale.
    If it `drops_outliers`, a run that was logged as a huge number has no say.
    """

    one_scale: bool
    one_offset: bool
    n_channels: int = 1
    drops_outliers: bool = False

    def first(self, data: Data) -> Scaling:
        """Return the scaling of a new network."""
        X, *y = measured(data)
        weights = counted = data.targets.weights
        if y:
            counts = counting(y[0], weights)
            if self.drops_outliers:
                counts &= ~gross_entries(y[0], counts)
            counted = weights_of_counting(counts, weights)
        columns = Columns.of(X, counted)
        if not self.one_scale:
            columns = columns.without(round_off(data, columns))
        values = Columns.of_values(y[0], weights) if y else None
        scaling = self._scaling(data, columns, values)
        if self.one_offset:
            _warn_if_far_apart(columns, scaling.inputs, data)
        return scaling

    def _by_channel(self, columns: Columns, has_one_loss: bool) -> Scale:
        """Return a scale that keeps the contrasts within each channel."""
        offset, scale = columns.common_scale()
        channels = np.arange(len(offset)) % self.n_channels
        for channel in range(self.n_channels):
            own = Columns(*(entry[channels == channel] for entry in columns))
            unit = own.common_scale().scale[0]
            is_faint = (
                not own.constant.all() and unit < _NARROW_CHANNEL_SHARE * scale.max()
            )
            if is_faint and not has_one_loss:
                scale = np.where(channels == channel, unit, scale)
            if self.one_offset:
                offset = np.where(channels == channel, own.mean.mean(), offset)
        return Scale(offset, scale)

    def _scaling(self, data: Data, columns: Columns, values: Columns | None) -> Scaling:
        inputs, constant = columns.separate_scale(), columns.constant
        if self.one_scale:
            has_one_loss = data.targets.head.task is Task.RECONSTRUCTION
            inputs = self._by_channel(columns, has_one_loss)
            constant = np.zeros_like(constant)
        _, weights, head, *_ = data.targets
        outputs = head.scale(inputs if values is None else values.separate_scale())
        if data.tangents:
            pairs = data.tangents[0]._pairs
            inputs = with_units_from_targets(inputs, outputs, constant, pairs, weights)
        return Scaling(inputs, outputs, constant)

    def revised(self, kept: Scaling, data: Data, stream: Stream) -> Scaling:
        """Return the scaling from all of a stream's rows, where that is far off."""
        d = len(kept.constant)
        columns = stream.columns(slice(d))
        columns = columns.without(kept.constant & columns.doubtful)
        has_values = data.targets.head.task is Task.VALUES
        values = stream.columns(slice(d, None)) if has_values else None
        fresh = self._scaling(data, columns, values)
        inputs = _nearer(kept.inputs, fresh.inputs, fresh.constant)
        outputs = _nearer(kept.outputs, fresh.outputs, False)
        return Scaling(inputs, outputs, kept.constant & fresh.constant)


def _nearer(old: Scale, new: Scale, stays: Any) -> Scale:
    """Keep each old number that is near the new one, since a change undoes learning."""
    keeps_offset = stays | (np.abs(old.offset - new.offset) < new.scale)
    keeps_scale = stays | (np.abs(np.log2(old.scale / new.scale)) < 1)
    return Scale(
        np.where(keeps_offset, old.offset, new.offset),
        np.where(keeps_scale, old.scale, new.scale),
    )


def measured(data: Data) -> list[Any]:
    """Return the tables that have units: X, and y if it is real."""
    is_real = data.targets.head.task is Task.VALUES
    return [data.X, data.targets.values] if is_real else [data.X]


def with_late_columns(kept: Scaling, data: Data, idle: Array, checks: bool) -> Scaling:
    """Give a unit to each column that was constant and `idle`, and now varies.

    One that may vary by round-off waits for a call that `checks` it.
    """
    if not (kept.constant.any() and (waiting := kept.constant & idle).any()):
        return kept
    columns = Columns.of(data.X, data.targets.weights).widened_to(kept.inputs.offset)
    waiting &= ~columns.constant
    is_noise = round_off(data, columns, waiting) if checks else columns.doubtful
    varies = waiting & ~is_noise
    scale = np.where(varies, columns.separate_scale().scale, kept.inputs.scale)
    inputs = kept.inputs._replace(scale=scale)
    return kept._replace(inputs=inputs, constant=kept.constant & ~varies)


def _warn_if_far_apart(columns: Columns, inputs: Scale, data: Data) -> None:
    spans = (columns.high - columns.low) / inputs.scale
    # A pixel at an image's edge is narrow too, but it rests at the background.
    rest = np.minimum(columns.mean - columns.low, columns.high - columns.mean)
    rest = rest / inputs.scale
    narrow = (_FAR_APART * spans < spans.max()) & (rest > spans / 8)
    narrow &= ~columns.constant & ~columns.doubtful
    if narrow.mean() >= 0.01:
        warn(
            "With input_layers all columns get one scale, as pixels need, and their "
            f"units seem far apart: the range of {named(spans == spans.max(), data)} "
            f"is over {_FAR_APART} times that of {named(narrow, data)}, which the "
            "network will hardly see. For a table, put a StandardScaler first, in a "
            "TangentPipeline."
        )
