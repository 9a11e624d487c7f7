"""
An autoencoder in place of PCA
==============================

Both squeeze each 8 × 8 digit into a few numbers inside a ``Pipeline``. The autoencoder
is not held to a flat subspace, so it keeps more.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sktangent import TiedAutoencoder

N_ROWS = 1400

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, train_size=N_ROWS, random_state=0)

coders = {
    "PCA": PCA(4),
    "Autoencoder": TiedAutoencoder((128, 4), loss="log_loss", random_state=0),
}
images, errors = {"Held-out digits": X_test}, {}
for name, coder in coders.items():
    model = make_pipeline(coder, KNeighborsClassifier()).fit(X, y)
    images[name] = coder.inverse_transform(coder.transform(X_test))
    errors[name] = ((images[name] - X_test) ** 2).sum(axis=1).mean()
    accuracy = model.score(X_test, y_test)
    print(f"{name}: squared error {errors[name]:.2f}, accuracy {accuracy:.3f}")

# %%

_, axes = plt.subplots(3, figsize=(9, 3.5), layout="constrained")
for ax, (name, rows) in zip(axes, images.items(), strict=True):
    ax.imshow(np.hstack(rows[:14].reshape(-1, 8, 8)), cmap="gray_r", vmin=0, vmax=1)
    ax.set_title(name)
    ax.set_axis_off()
plt.show()
