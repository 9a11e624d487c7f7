"""The mathematics: layers, and networks composed of them.

Every estimator gets its gradients from one sweep over these layers. To add an
activation, a tying, a layer or a loss, subclass :class:`Activation`, :class:`Tying`,
:class:`Layer` or :class:`Loss`, and test it with :mod:`sktangent.testing`.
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
from ._losses import Loss
from ._network import Network
from ._recurrent import Recurrent
from ._subspace import Subspace

__all__ = [
    "Activation",
    "Affine",
    "AveragePooling",
    "Convolution",
    "Identity",
    "Layer",
    "Logistic",
    "Loss",
    "Network",
    "Ramp",
    "Recurrent",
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
