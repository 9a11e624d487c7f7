"""
Convolutions on few labels
==========================

A convolution knows that a stroke is the same wherever it lies, and Tangent Prop that a
small deformation keeps the digit. With few labels both are worth having.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sktangent import ImageInvariance, TangentMLPClassifier, convolutional_layers

N_LABELS = 200
MAX_ITER = "auto"

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(
    X.astype(np.float32), y, train_size=N_LABELS, stratify=y, random_state=0
)

# %%
# ``convolutional_layers`` gives a plain list, for ``input_layers`` to put before the
# hidden layers.

layers = convolutional_layers((8, 8))
print(*layers, sep="\n")

# %%

errors = {}
for name, input_layers, invariance in [
    ("dense", None, None),
    ("plain", layers, None),
    ("Tangent Prop", layers, ImageInvariance((8, 8))),
]:
    classifier = TangentMLPClassifier(
        (64,),
        input_layers=input_layers,
        invariance=invariance,
        max_iter=MAX_ITER,
        random_state=0,
    )
    errors[name] = 100 * (1 - classifier.fit(X, y).score(X_test, y_test))
    print(f"{name}: {errors[name]:.1f}% wrong")

# %%
# ``parameters_`` holds the arrays of each layer of ``network_``.

kernels, _ = classifier.parameters_[1]
figure = plt.figure(figsize=(9, 3), layout="constrained")
left, right = figure.subfigures(1, 2)
ax = left.subplots()
ax.barh(["Dense", "Convolutions", "and Tangent Prop"], list(errors.values()))
ax.set(xlabel=f"Test error with {N_LABELS} labels (%)")
ax.invert_yaxis()
limit = np.abs(kernels).max()
for i, ax in enumerate(right.subplots(3, 4).flat):
    ax.imshow(kernels[:, :, 0, i], cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.set(xticks=[], yticks=[])
right.suptitle("Filters of the first layer")
plt.show()
