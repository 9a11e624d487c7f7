"""
A convolutional layer
=====================

The sweep knows nothing of matrices or of array rank, so a convolution is one more
class. This one uses only the public contract, passes the checks, and trains with
Tangent Prop.
"""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sktangent import ImageInvariance, ImageSmoother, TangentMLPClassifier
from sktangent.engine import Layer, Reshape, SiLU
from sktangent.testing import check_layer

N_LABELS = 200
MAX_ITER = "auto"


@dataclass(frozen=True)
class Convolution(Layer):
    """x ↦ K ⋆ x + b, on states of shape (height, width, channels), with no padding."""

    size: int
    n_filters: int

    def output_shape(self, input_shape):
        height, width, _ = input_shape
        return height - self.size + 1, width - self.size + 1, self.n_filters

    def parameter_shapes(self, input_shape):
        return (input_shape[2], self.size, self.size, self.n_filters), (self.n_filters,)

    def windows(self, x):
        return sliding_window_view(x, (self.size, self.size), axis=(1, 2))

    def value(self, theta, x):
        return self.derivative(theta, x, x) + theta[1]

    def derivative(self, theta, x, v):
        return np.tensordot(self.windows(v), theta[0], 3)

    def adjoint(self, theta, x, e):
        margin = (self.size - 1, self.size - 1)
        padded = np.pad(e, [(0, 0), margin, margin, (0, 0)])
        flipped = theta[0][:, ::-1, ::-1].swapaxes(0, 3)
        return np.tensordot(self.windows(padded), flipped, 3)

    def parameter_adjoint(self, theta, x, e):
        places = (0, 1, 2)
        return np.tensordot(self.windows(x), e, (places, places)), e.sum(axis=places)

    def mixed_adjoint(self, theta, x, v, w):
        return self.parameter_adjoint(theta, v, w)[0], np.zeros_like(theta[1])


# %%
# The layer is affine in x, so its second adjoint is the default, zero. The check names
# any operation that disagrees with the others.

check_layer(Convolution(3, 4), input_shape=(6, 5, 2))

# %%
# ``input_layers`` puts layers before the hidden ones.

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(
    X.astype(np.float32), y, train_size=N_LABELS, stratify=y, random_state=0
)
errors = {}
for name, invariance in [("plain", None), ("Tangent Prop", ImageInvariance((8, 8)))]:
    classifier = TangentMLPClassifier(
        (64,),
        input_layers=[Reshape((8, 8, 1)), Convolution(3, 12), SiLU()],
        invariance=invariance,
        max_iter=MAX_ITER,
        random_state=0,
    )
    model = make_pipeline(ImageSmoother((8, 8)), classifier).fit(X, y)
    errors[name] = 100 * (1 - model.score(X_test, y_test))
    print(f"Convolutional network, {name}: {errors[name]:.1f}% wrong")

# %%

kernels, _ = classifier.input_layer_parameters_[1]
figure, axes = plt.subplots(2, 6, figsize=(8, 3), layout="constrained")
limit = np.abs(kernels).max()
for ax, kernel in zip(axes.flat, np.moveaxis(kernels[0], -1, 0), strict=True):
    ax.imshow(kernel, cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.set(xticks=[], yticks=[])
figure.suptitle("The learned filters")
plt.show()
