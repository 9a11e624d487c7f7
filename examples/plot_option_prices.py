"""
Option prices and deltas from Monte Carlo paths
===============================================

Each row is a single simulated path: a very noisy price, and its pathwise delta. The
regressor averages the noise away, and the deltas tell it the shape. Black and Scholes'
formula gives the truth to compare with.

A call's price is never negative, rises with the spot and is convex in it. A model that
is told so leaves no arbitrage between spots, however far from the paths.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

from sktangent import TangentMLPRegressor, Tangents

N_PATHS = 2000
strike, volatility = 100, 0.25

rng = np.random.default_rng(0)
spot = rng.uniform(40, 170, (N_PATHS, 1))
end = spot * np.exp(volatility * rng.standard_normal(spot.shape) - volatility**2 / 2)
payoff = np.maximum(end[:, 0] - strike, 0)
tangents = Tangents.from_jacobian(spot, payoff, (end > strike) * end / spot)

known = {"monotonic_cst": [1], "convex_cst": [1], "output_activation": "relu"}
models = {
    "payoffs alone": TangentMLPRegressor(random_state=0, **known).fit(spot, payoff),
    "payoffs and deltas": TangentMLPRegressor(random_state=0, **known).fit(
        spot, payoff, tangents=tangents
    ),
}

wide, model = np.linspace(0, 500, 1000)[:, None], models["payoffs and deltas"]
greeks = model.predict(wide), model.predict_jacobian(wide), model.predict_hessian(wide)
least = [float(values.min()) for values in greeks]
print("The least price, delta and gamma for spots up to 500:", least)

# %%

grid = np.linspace(50, 160, 200)
d = np.log(grid / strike) / volatility + volatility / 2
price, delta = grid * norm.cdf(d) - strike * norm.cdf(d - volatility), norm.cdf(d)

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.scatter(spot, payoff, s=3, color="0.75", label="paths")
errors = {}
for name, model in models.items():
    prices = model.predict(grid[:, None])
    deltas = model.predict_jacobian(grid[:, None])[:, 0]
    errors[name] = np.sqrt(np.mean([(prices - price) ** 2, (deltas - delta) ** 2], 1))
    print("From {}: price error {:.2f}, delta error {:.3f}".format(name, *errors[name]))
    left.plot(grid, prices, label=name)
    right.plot(grid, deltas)
left.plot(grid, price, "k--", label="Black-Scholes")
right.plot(grid, delta, "k--")
left.set(xlabel="Spot", ylabel="Price", ylim=(-5, 100))
right.set(xlabel="Spot", ylabel="Delta")
left.legend()
plt.show()
