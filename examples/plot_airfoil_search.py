"""
Airfoil drag from 500 CFD runs
==============================

An adjoint solver gives the gradient of the drag for about the price of the drag. Here
a search tunes η, λ, μ and the activation with those gradients as a fit parameter. The
runs are from Bouhlel, He and Martins (2019), as the ``smt`` package ships them.
"""

from importlib.resources import files

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV, train_test_split

from sktangent import TangentMLPRegressor, Tangents

N_RUNS = 500
RATES = [3e-3, 3e-2]

folder = files("smt") / "examples/airfoil_parameters"
runs = np.loadtxt(folder / "cd_x_y.csv", delimiter=";")
gradients = np.loadtxt(folder / "cd_dy.csv", delimiter=";")
X, X_test, y, y_test, dy_dX, _ = train_test_split(
    runs[:, :-1], runs[:, -1], gradients, train_size=N_RUNS, random_state=0
)
tangents = Tangents.from_jacobian(X, y, dy_dX)

# %%
# The folds slice the tangents with the rows. μ = 0 ignores them.

grid = {
    "learning_rate_init": RATES,
    "alpha": [1e-8, 1e-7],
    "mu": [0, 1],
    "activation": ["softplus", "silu"],
}
model = TangentMLPRegressor((16,) * 4, random_state=0)
search = GridSearchCV(model, grid, cv=2, n_jobs=2).fit(X, y, tangents=tangents)
print("Best:", search.best_params_)
scores = search.cv_results_["mean_test_score"]
for name, values in grid.items():
    tried = search.cv_results_[f"param_{name}"]
    print(name, *(f"{v}: R² {scores[tried == v].max():.4f}" for v in values), sep="   ")

# %%
# The error on the other 41,539 runs, as a share of the drag's standard deviation. The
# defaults need no search.

models = {
    "without gradients": TangentMLPRegressor(random_state=0).fit(X, y),
    "with gradients, searched": search,
    "with gradients, defaults": TangentMLPRegressor(random_state=0).fit(
        X, y, tangents=tangents
    ),
}
errors = {name: np.sqrt(1 - m.score(X_test, y_test)) for name, m in models.items()}
for name, error in errors.items():
    print(f"Test error {name}: {error:.3f}")

# %%

figure, axes = plt.subplots(
    1, 3, figsize=(10, 3.5), sharex=True, sharey=True, layout="constrained"
)
for ax, (name, fitted) in zip(axes, models.items(), strict=True):
    ax.scatter(y_test[:4000], fitted.predict(X_test[:4000]), s=4, alpha=0.4, lw=0)
    ax.axline((y.mean(), y.mean()), slope=1, color="black", linewidth=0.6)
    ax.set(title=f"{name.capitalize()}\nerror {errors[name]:.3f}", xlabel="CFD drag")
axes[0].set_ylabel(f"Predicted from {N_RUNS} runs")
plt.show()
