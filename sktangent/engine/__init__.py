"""The mathematics: layers, and networks composed of them.

Every estimator gets its gradients from one sweep over these layers. To add an
activation, a tying or a layer, subclass :class:`Activation`, :class:`Tying` or
:class:`Layer`, and test it with :mod:`sktangent.testing`.
"""

from ._activations import (
    Activation,
    Identity,
    Logistic,
    Ramp,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from ._affine import Affine, Tied, Transpose, Tying
from ._convolution import AveragePooling, Convolution
from ._layer import Layer, Reshape
from ._network import Network
from ._subspace import Subspace

__all__ = [
    "Activation",
    "Affine",
    "AveragePooling",
    "Convolution",
    "Identity",
    "Layer",
    "Logistic",
    "Network",
    "Ramp",
    "Reshape",
    "SiLU",
    "Softmax",
    "Softplus",
    "Subspace",
    "Tanh",
    "Tied",
    "Transpose",
    "Tying",
]
