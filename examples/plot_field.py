"""
A temperature field, with a map of its error bars
=================================================

Each cell of a heated plate is an output. The surrogate learns the whole field from
thirty runs, and says in which cells it may be wrong.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

from sktangent import Tangents, TangentSurrogate

N_RUNS = 30
SIDE = 20

centres = (np.argwhere(np.ones((SIDE, SIDE))) + 0.5) / SIDE
line = SIDE**2 * (2 * np.eye(SIDE) - np.eye(SIDE, k=1) - np.eye(SIDE, k=-1))
laplacian = np.kron(line, np.eye(SIDE)) + np.kron(np.eye(SIDE), line)


def simulate(run):
    """Return the temperatures and their Jacobian, for a source at (x, y)."""
    *place, width, conductivity, cooling = run
    steps = (centres - place) / width
    squares = (steps**2).sum(axis=1)
    heat = 16 * np.exp(-squares / 2) / width**2
    inverse = np.linalg.inv(conductivity * laplacian + cooling * np.eye(SIDE**2))
    T, moves = inverse @ heat, heat[:, None] * np.c_[steps, squares - 2] / width
    return T, inverse @ np.c_[moves, -laplacian @ T, -T]


unit = qmc.LatinHypercube(5, seed=0).random(N_RUNS)
X = qmc.scale(unit, [0.25, 0.25, 0.08, 0.5, 1], [0.75, 0.75, 0.2, 2, 30])
Y, jacobian = map(np.array, zip(*map(simulate, X), strict=True))
model = TangentSurrogate(random_state=0)
model.fit(X, Y, tangents=Tangents.from_jacobian(X, Y, jacobian))

# %%

new = [0.35, 0.6, 0.12, 1.0, 10]
(mean,), (std,) = model.predict([new], return_std=True)
error = abs(mean - simulate(new)[0])
print(f"{np.mean(error < 1.96 * std):.0%} of the cells are inside their 95% interval.")

_, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
maps = {"Predicted temperature": mean, "Half of the 95% interval": 1.96 * std}
for ax, (title, image) in zip(
    axes, (maps | {"True error": error}).items(), strict=True
):
    top = None if image is mean else 1.96 * std.max()
    plt.colorbar(ax.imshow(image.reshape(SIDE, SIDE), "inferno", vmin=0, vmax=top))
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
