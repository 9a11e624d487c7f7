"""
A constrained design loop
=========================

Find the lightest two-bar truss whose stress stays under a limit. The surrogate picks
each run, the simulator answers with values and gradients, and a warm start takes them
in. ``suggest`` weighs the promised mass against the error bars, so it does not walk to
where the model is merely wrong.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktangent import Tangents, TangentSurrogate

N_STEPS = 8
N_MEMBERS = "auto"
BOUNDS = {"diameter": (20, 80), "height": (200, 1000)}  # mm
LIMIT = 400  # MPa


def simulate(designs):
    """Return the mass and stress of two tubes that span 1.5 m and carry 150 kN."""
    diameter, height = designs.to_numpy().T
    length, area = np.hypot(750, height), np.pi * 2.5 * diameter
    results = pd.DataFrame(
        {"mass": 1.57e-5 * area * length, "stress": 75e3 * length / (height * area)}
    )
    rise = height / length**2
    relative = np.array([[1 / diameter, rise], [-1 / diameter, rise - 1 / height]])
    return results, results.to_numpy()[:, :, None] * relative.transpose(2, 0, 1)


low, high = np.transpose(list(BOUNDS.values()))
X = pd.DataFrame(
    np.random.default_rng(0).uniform(low, high, (4, 2)), columns=list(BOUNDS)
)
surrogate = TangentSurrogate(N_MEMBERS, warm_start=True, random_state=0)
for _ in range(N_STEPS):
    y, jacobian = simulate(X)
    surrogate.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
    design = surrogate.suggest(
        BOUNDS, goal="minimize", output="mass", constraints={"stress": (None, LIMIT)}
    )
    X = pd.concat([X, design], ignore_index=True)

runs = X.join(simulate(X)[0])
best = runs.loc[runs["mass"].where(runs["stress"] <= LIMIT).idxmin()]
print(runs.round(3), "The best run:", best.round(3), sep="\n")

# %%
# The true optimum has bars at 45°, and a mass of 4.416 kg.

mesh = np.meshgrid(*np.linspace(low, high, 80).T)
truth, _ = simulate(pd.DataFrame(np.reshape(mesh, (2, -1)).T))
mass, stress = truth.to_numpy().T.reshape(2, 80, 80)
_, ax = plt.subplots(figsize=(6, 4.5), layout="constrained")
ax.clabel(ax.contour(*mesh, mass, colors="grey", linewidths=0.6), fmt="%g kg")
ax.contourf(*mesh, stress, [LIMIT, np.inf], colors="tab:red", alpha=0.15)
ax.plot(*X[:4].to_numpy().T, "o", color="black", label="First runs")
ax.plot(*X[4:].to_numpy().T, "o", label="Suggested", clip_on=False)
ax.plot(best["diameter"], best["height"], "*", markersize=14, label="Best")
ax.set(xlabel="Diameter (mm)", ylabel="Height (mm)", title="Red: too much stress")
ax.legend()
plt.show()
