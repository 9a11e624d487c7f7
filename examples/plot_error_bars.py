"""
Error bars from five runs
=========================

The same five runs of a simulator, without and with their gradients. The band is the
95% interval, and the triangle marks the run that the surrogate would ask for next.
"""

import matplotlib.pyplot as plt
import numpy as np

from sktangent import Tangents, TangentSurrogate

N_MEMBERS = "auto"


def simulate(X):
    x, decay = X[:, 0], np.exp(-X[:, 0] / 5)
    return decay * np.sin(x), (decay * (np.cos(x) - np.sin(x) / 5))[:, None]


X, grid = (
    np.array([[0.3], [2.2], [4.0], [5.6], [9.6]]),
    np.linspace(0, 10, 300)[:, None],
)
(y, slopes), (truth, _) = simulate(X), simulate(grid)
given = {"Values alone": None, "With gradients": Tangents.from_jacobian(X, y, slopes)}

errors = {}
_, axes = plt.subplots(1, 2, figsize=(10, 3.4), sharey=True, layout="constrained")
for ax, (title, tangents) in zip(axes, given.items(), strict=True):
    surrogate = TangentSurrogate(N_MEMBERS, random_state=0).fit(X, y, tangents=tangents)
    mean, std = surrogate.predict(grid, return_std=True)
    errors[title] = np.sqrt(np.mean((mean - truth) ** 2)) / truth.std()
    ax.fill_between(grid[:, 0], mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, lw=0)
    ax.plot(grid, mean, label="Surrogate")
    ax.plot(grid, truth, "--", color="black", linewidth=0.8, label="Simulator")
    ax.plot(X, y, "o", color="black", label="Runs")
    ax.plot(surrogate.suggest([(0, 10)]), -0.93, "^", color="tab:red", label="Run next")
    ax.set(title=f"{title}: error {errors[title]:.2g}", xlabel="Input", ylim=(-1, 1.2))
axes[0].set_ylabel("Output, with its 95% interval")
axes[1].legend(ncols=2)
plt.show()
