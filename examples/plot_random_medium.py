"""
Flow through a random medium
============================

Each run has its own permeability in 256 cells, and one adjoint gives all 256 partials
of the mean pressure. Fifty such runs are far fewer than the inputs, and enough.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist

from sktangent import ParityDisplay, Tangents, TangentSurrogate

N_RUNS = 50
SIDE = 16

cells = np.arange(SIDE**2).reshape(SIDE, SIDE)
a, b = np.hstack([[c[:-1].ravel(), c[1:].ravel()] for c in (cells, cells.T)])
difference = np.eye(SIDE**2)[a] - np.eye(SIDE**2)[b]
drain = 2.0 * np.isin(cells.ravel(), cells[[0, -1]])


def simulate(log_permeability):
    """Return the mean pressure under an even source, and its gradient."""
    k = np.exp(log_permeability)
    face = 2 / (1 / k[a] + 1 / k[b])
    matrix = difference.T * face @ difference + np.diag(drain * k)
    pressure = np.linalg.solve(matrix, np.full(len(k), 1 / len(k)))
    work = (difference @ pressure * face) ** 2 / 2
    return pressure.mean(), -work @ abs(difference) / k - drain * k * pressure**2


places = np.argwhere(cells >= 0) / SIDE
root = np.linalg.cholesky(0.64 * np.exp(-cdist(places, places) / 0.2))
fields = np.random.default_rng(0).standard_normal((N_RUNS + 100, SIDE**2)) @ root.T
values, gradients = map(np.array, zip(*map(simulate, fields), strict=True))
X, y, X_test, y_test = (
    fields[:N_RUNS],
    values[:N_RUNS],
    fields[N_RUNS:],
    values[N_RUNS:],
)

tangents = Tangents.from_jacobian(X, y, gradients[:N_RUNS])
models = {
    "values alone": TangentSurrogate(random_state=0).fit(X, y),
    "with gradients": TangentSurrogate(random_state=0).fit(X, y, tangents=tangents),
}
errors = {name: np.sqrt(1 - m.score(X_test, y_test)) for name, m in models.items()}
print(errors)

# %%
# On a new medium, the surrogate also tells which cells hold the flow back.

model = models["with gradients"]
_, axes = plt.subplots(1, 4, figsize=(13, 3.4), layout="constrained")
maps = {
    "Log permeability": X_test[0],
    "True gradient": gradients[N_RUNS],
    "Predicted gradient": model.predict_jacobian(X_test[:1])[0],
}
for ax, (title, image) in zip(axes, maps.items(), strict=False):
    limits = (gradients[N_RUNS].min(), 0) if "gradient" in title else (None, None)
    plt.colorbar(ax.imshow(image.reshape(SIDE, SIDE), clim=limits), shrink=0.8)
    ax.set(title=title, xticks=[], yticks=[])
ParityDisplay.from_estimator(model, X_test, y_test, ax=axes[3])
plt.show()
