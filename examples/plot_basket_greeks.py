"""
Prices, deltas and gammas of a basket
=====================================

A call on a basket of 20 correlated assets, in Bachelier's model. Each row is one Monte
Carlo path and its mirror image, with their mean payoff and pathwise deltas.
``DifferentialPCA`` finds in the deltas that one risk factor drives the price, so the
network has only a curve to learn. The gammas are its Hessian: no path gives them, as
the payoff has a kink.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm
from sklearn.base import clone

from sktangent import (
    DifferentialPCA,
    SpectrumDisplay,
    TangentMLPRegressor,
    Tangents,
    make_tangent_pipeline,
)

N_PATHS = 1500
n_assets, strike = 20, 100

rng = np.random.default_rng(0)
weights = rng.dirichlet(np.full(n_assets, 3))
# Each asset moves by 25 until expiry, with a correlation of 0.1 to each other one.
covariance = 25**2 * (0.9 * np.eye(n_assets) + 0.1)


def draw_spots(n):
    return rng.uniform(80, 120, (n, 1)) + rng.uniform(-30, 30, (n, n_assets))


spots = draw_spots(N_PATHS)
moves = rng.standard_normal(spots.shape) @ np.linalg.cholesky(covariance).T
ends = np.stack([spots + moves, spots - moves])
gains = np.maximum(ends @ weights - strike, 0)
payoff, deltas = gains.mean(axis=0), np.outer((gains > 0).mean(axis=0), weights)
tangents = Tangents.from_jacobian(spots, payoff, deltas)

network = TangentMLPRegressor((8,), "softplus", random_state=0)
pipeline = make_tangent_pipeline(DifferentialPCA(0.999), network)
models = {"all 20 spots": clone(network), "risk factor": pipeline}
for model in models.values():
    model.fit(spots, payoff, tangents=tangents)
print("Risk factors found:", pipeline[0].n_components_)

# %%
# The closed form gives the truth at new spots. Each error is a share of the truth's
# root mean square, over all entries.

new = draw_spots(300)
level, volatility = new @ weights, np.sqrt(weights @ covariance @ weights)
z = (level - strike) / volatility
truth = [
    volatility * (z * norm.cdf(z) + norm.pdf(z)),
    np.multiply.outer(norm.cdf(z), weights),
    np.multiply.outer(norm.pdf(z) / volatility, np.outer(weights, weights)),
]

_, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
spectrum, *panels = axes.ravel()
SpectrumDisplay.from_estimator(pipeline, ax=spectrum)
largest, order, errors = weights.argmax(), level.argsort(), {}


def of_largest_asset(greek):
    return greek[(order, *[largest] * (greek.ndim - 1))]


for name, model in models.items():
    found = model.predict(new), model.predict_jacobian(new), model.predict_hessian(new)
    errors[name] = [
        np.linalg.norm(ours - true) / np.linalg.norm(true)
        for ours, true in zip(found, truth, strict=True)
    ]
    print(
        "From {}: price {:.1%}, deltas {:.1%}, gammas {:.1%}".format(
            name, *errors[name]
        )
    )
    for ax, greek in zip(panels, found, strict=True):
        ax.plot(level[order], of_largest_asset(greek), ".", markersize=4, label=name)

titles = "Price", "Delta of the largest asset", "Gamma of the largest asset"
for ax, greek, title in zip(panels, truth, titles, strict=True):
    ax.plot(level[order], of_largest_asset(greek), "k--", label="Bachelier")
    ax.set(xlabel="Level of the basket", ylabel=title)
peak = of_largest_asset(truth[2]).max()
panels[2].set_ylim(-0.5 * peak, 2 * peak)
panels[0].legend()
plt.show()
