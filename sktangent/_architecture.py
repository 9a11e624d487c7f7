"""From a network's description, as plain data, to the engine's layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .engine import (
    Affine,
    Identity,
    Layer,
    Logistic,
    Network,
    Ramp,
    Reshape,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    Tied,
    Transpose,
)
from .engine._layer import Array, Parameters
from .engine._losses import (
    AbsoluteError,
    BernoulliLoss,
    CategoricalLoss,
    Loss,
    SquaredError,
)
from .engine._network import dense_layers, tied_layers

ACTIVATIONS: dict[str, Layer] = {
    "identity": Identity(),
    "logistic": Logistic(),
    "relu": Ramp(),
    "sigmoid": Logistic(),
    "silu": SiLU(),
    "softmax": Softmax(),
    "softplus": Softplus(),
    "tanh": Tanh(),
}
LOSSES: dict[str, Loss] = {
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "log_loss": BernoulliLoss(),
    "categorical": CategoricalLoss(),
}


class Architecture:
    """The networks that a description stands for, and the layout of `coefs_`.

    The description is stored with a model. Its keys are `n_features`, `input_layers`,
    `sizes` (hidden, or the encoder's), `activations` (one for each of those),
    `n_outputs`, `output_activation`, `loss`, and for an autoencoder `tying`.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        d, m = description["n_features"], description["n_outputs"]
        *inner, last = (
            ACTIVATIONS[entry] if isinstance(entry, str) else entry
            for entry in [*description["activations"], description["output_activation"]]
        )
        body = list(description["input_layers"])
        self.n_input_layers = len(body)
        if len(shape := Network(body, (d,)).shapes[-1]) != 1:
            body.append(Reshape((math.prod(shape),)))
        body += dense_layers(description["sizes"], inner)
        if "tying" in description:
            tying = description["tying"] or Transpose()
            head = tied_layers(body, d, [*inner[-2::-1], last], tying)
        else:
            head = dense_layers([m], [last])
        self.loss = LOSSES[description["loss"]]
        link = [] if isinstance(self.loss.link, Identity) else [self.loss.link]
        # The loss and the norms apply the link themselves, so training stops before it.
        self.trained = Network(body + head, (d,))
        self.predictor = Network(body + head + link, (d,))
        self.encoder = Network(body, (d,))
        self.decoder = Network(head + link, self.encoder.shapes[-1])
        self.row_size = sum(math.prod(shape) for shape in self.predictor.shapes[1:])

        # Where each layer after the user's own finds its matrix and its bias.
        self._places: list[tuple[int, int] | None] = []
        matrices: dict[int, int] = {}
        n_biases = 0
        for i in range(self.n_input_layers, len(self.predictor.layers)):
            layer = self.predictor.layers[i]
            if isinstance(layer, Affine | Tied):
                owner = layer.source if isinstance(layer, Tied) else i
                self._places.append(
                    (matrices.setdefault(owner, len(matrices)), n_biases)
                )
                n_biases += 1
            else:
                self._places.append(None)

    def parameters(
        self, coefs: list[Array], intercepts: list[Array], front: list[list[Array]]
    ) -> list[Parameters]:
        """Return each layer's parameters, given the fitted attributes."""
        return [
            *front,
            *[(coefs[p[0]], intercepts[p[1]]) if p else () for p in self._places],
        ]

    def attributes(self, theta: Array) -> dict[str, Any]:
        """Return the fitted attributes that hold a copy of θ."""
        own = [
            [array.copy() for array in arrays] for arrays in self.trained._own(theta)
        ]
        dense = own[self.n_input_layers :]
        return {
            "coefs_": [arrays[0] for arrays in dense if len(arrays) == 2],
            "intercepts_": [arrays[-1] for arrays in dense if arrays],
            "input_layer_parameters_": own[: self.n_input_layers],
        }

    def flatten(self, parameters: Sequence[Parameters], dtype: Any) -> Array:
        """Return θ, given each layer's parameters."""
        theta = np.empty(self.trained.n_parameters, dtype)
        for views, arrays in zip(self.trained.unpack(theta), parameters, strict=False):
            for view, array in zip(views, arrays, strict=True):
                view[...] = array
        return theta

    def initial_parameters(
        self, seed: int, dtype: Any, constant: Array, is_smooth: bool
    ) -> Array:
        """Draw θ. Columns that are `constant` start, and so stay, without effect.

        A smooth start has small outer matrices and scattered biases. L-BFGS ends near
        where it starts, and between the rows that function is the better guess.
        """
        rng = np.random.default_rng(seed)
        theta = self.trained.initial_parameters(rng)
        own = self.trained._own(theta)[self.n_input_layers :]
        dense = [arrays for arrays in own if len(arrays) == 2]
        if is_smooth:
            dense[0][0] *= 0.5
            dense[-1][0] *= 0.3
            for _, bias in dense[:-1]:
                bias += 0.3 * rng.standard_normal(len(bias))
        if not self.n_input_layers:
            dense[0][0][constant] = 0
        return theta.astype(dtype)
