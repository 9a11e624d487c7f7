"""
A light or a stiff beam
=======================

A box beam has three sizes, a number of webs and a material. Less mass means more sag,
so there is no best design, but a front of them. ``suggest`` picks the runs that should
widen that front most, among those that carry the load.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint
from scipy.stats import randint

from sktangent import Tangents, TangentSurrogate

N_BATCHES = 4
N_MEMBERS = "auto"
# Young's modulus and the allowed stress in Pa, and the density.
MATERIALS = {
    "steel": (210e9, 250e6, 7850),
    "aluminium": (70e9, 160e6, 2700),
    "titanium": (114e9, 600e6, 4430),
}
BOUNDS = {
    "width": (40, 150),
    "height": (80, 250),
    "wall": (2, 10),
    "webs": randint(2, 5),
}
# Against tipping, the height is at most three times the width.
STABLE = LinearConstraint([[-3, 1, 0, 0]], ub=0)


def simulate(designs):
    """Return the results of a 2 m cantilever under 10 kN, and their partials."""
    modulus, allowed, density = np.transpose(
        [MATERIALS[m] for m in designs["material"]]
    )

    def results(sizes):
        (b, h, t), webs = sizes.T[:3] / 1000, sizes[:, 3]
        inertia = (b * h**3 - (b - webs * t) * (h - 2 * t) ** 3) / 12
        mass = 2 * density * t * (2 * b + webs * (h - 2 * t))
        return np.c_[mass, 8e7 / 3 / modulus / inertia, 1e4 * h / inertia / allowed]

    sizes = designs[list(BOUNDS)].to_numpy(float)
    partials = [results(sizes + 1e-20j * axis).imag * 1e20 for axis in np.eye(4)]
    # The material has no derivative.
    jacobian = np.dstack([*partials, np.full((len(sizes), 3), np.nan)])
    return pd.DataFrame(results(sizes), columns=["mass", "sag", "load"]), jacobian


rng = np.random.default_rng(0)
X = pd.DataFrame(
    rng.uniform([85, 80, 2], [150, 250, 10], (12, 3)), columns=list(BOUNDS)[:3]
)
X["webs"], X["material"] = rng.integers(2, 5, 12), pd.Categorical(list(MATERIALS) * 4)
model = TangentSurrogate(N_MEMBERS, output_bounds=(0, None), random_state=0)
for _ in range(N_BATCHES):
    y, jacobian = simulate(X)
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))
    batch = model.suggest(
        BOUNDS,
        n_points=3,
        goal={"mass": "minimize", "sag": "minimize"},
        constraints={"load": (None, 1)},
        input_constraints=STABLE,
    )
    X = pd.concat([X, batch], ignore_index=True)

runs = X.join(simulate(X)[0])
safe = runs[runs["load"] <= 1].sort_values("mass")
front = safe[safe["sag"] <= safe["sag"].cummin()]
print(front.round(2))

# %%

_, ax = plt.subplots(figsize=(6, 4.5), layout="constrained")
ax.plot(runs["mass"][:12], runs["sag"][:12], "x", color="0.6", label="First runs")
ax.step(front["mass"], front["sag"], "k", where="post", linewidth=0.8, label="Front")
for material, some in runs[12:].groupby("material", observed=True):
    ax.plot(some["mass"], some["sag"], "o", label=f"Suggested: {material}")
ax.set(xlabel="Mass (kg)", ylabel="Sag (mm)", xscale="log", yscale="log")
ax.legend()
plt.show()
