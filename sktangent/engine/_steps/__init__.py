"""A sweep's steps, and the one place that picks a layer's."""

from __future__ import annotations

from .._activations import Activation, Blend, Logistic, SiLU, Softplus, Tanh
from .._affine import Affine, Tied
from .._layer import OPERATIONS, Layer, keeps
from .._recurrent import Recurrent
from .._warps import Warp
from ._activation import (
    FORMULAS,
    ActivationStep,
    BlendStep,
    LogisticStep,
    SiLUStep,
    SoftplusStep,
    TanhStep,
    WarpStep,
)
from ._affine import AffineStep, TiedStep, UnstackedAffineStep
from ._compiled import compiled_step
from ._plain import Buffers, Step
from ._recurrent import RecurrentStep

__all__ = ["Buffers", "Step", "step_for"]

# Each fused step, with the layer and the methods that it stands for.
FUSED: list[tuple[type[Step], type, tuple[str, ...]]] = [
    (AffineStep, Affine, OPERATIONS),
    (TiedStep, Tied, OPERATIONS),
    (RecurrentStep, Recurrent, OPERATIONS),
    (TanhStep, Tanh, FORMULAS),
    (LogisticStep, Logistic, FORMULAS),
    (SoftplusStep, Softplus, FORMULAS),
    (SiLUStep, SiLU, FORMULAS),
    (BlendStep, Blend, FORMULAS),
    (WarpStep, Warp, OPERATIONS),
    (ActivationStep, Activation, OPERATIONS),
]


def step_for(layer: Layer, buffers: Buffers) -> Step:
    """Return the quickest step that computes what this layer's own methods do."""
    if compiled := compiled_step(layer, buffers):
        return compiled
    if buffers.is_unstacked:
        return UnstackedAffineStep(layer, buffers)
    for step, kind, methods in FUSED:
        if keeps(type(layer), kind, methods):
            return step(layer, buffers)
    return Step(layer, buffers)
