"""
Optimising an airfoil on its surrogate
======================================

A surrogate that has learned the gradients can stand in for the solver inside
:func:`scipy.optimize.minimize`. The 16 inputs are 14 modes of camber and
thickness, the Mach number and the angle of attack.
"""

from importlib.resources import files

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

from sktangent import (
    ParityDisplay,
    SensitivityDisplay,
    TangentMLPRegressor,
    Tangents,
    TrainingCurveDisplay,
    check_derivatives,
)

N_RUNS = 500

folder = files("smt") / "examples/airfoil_parameters"
runs = np.loadtxt(folder / "cd_x_y.csv", delimiter=";")
X, y = runs[:, :-1], runs[:, -1]
tangents = Tangents.from_jacobian(X, y, np.loadtxt(folder / "cd_dy.csv", delimiter=";"))
order = np.random.default_rng(0).permutation(len(X))
train, test = order[:N_RUNS], order[-2000:]

print(check_derivatives(X[train], y[train], tangents[train]))
model = TangentMLPRegressor(random_state=0)
model.fit(X[train], y[train], tangents=tangents[train])
print(f"Chosen: {model.solver_}, mu {model.mu_:.2g}, alpha {model.alpha_:.2g}")

# %%
# Look at the fit before trusting it.

names = [f"mode {i}" for i in range(1, 15)] + ["Mach", "angle of attack"]
_, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
ParityDisplay.from_estimator(model, X[test], y[test], tangents[test], ax=axes[0])
TrainingCurveDisplay.from_estimator(model, ax=axes[1, 0])
SensitivityDisplay.from_estimator(model, X[test], feature_names=names, ax=axes[1, 1])

# %%
# Lower the drag of one airfoil, at its own Mach number and angle. A surrogate knows
# only the region that was sampled, so each mode may move by half a standard deviation.
# The optimiser works in those units, and in drag counts of 0.0001.

start = X[test[np.argsort(y[test])[1500]]]
reach = 0.5 * X[train].std(axis=0) * (np.arange(16) < 14)


def drag(step):
    row = (start + reach * step)[None]
    return 1e4 * model.predict(row)[0], 1e4 * reach * model.predict_jacobian(row)[0]


best = minimize(drag, np.zeros(16), jac=True, bounds=[(-1, 1)] * 16)
print(f"Drag counts: {drag(0)[0]:.1f} to {best.fun:.1f}, in {best.nfev} evaluations")

_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.barh(names[:14], 0.5 * best.x[:14])
ax.set(xlabel="Change, in standard deviations", title="The design to run next")
plt.show()
