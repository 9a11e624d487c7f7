"""
How likely is it to fail?
=========================

A machine on a spring shakes too much if it runs near resonance. Its frequency,
stiffness, damping and unbalance all scatter. A few first runs map the region,
``goal="boundary"`` adds runs where failure begins, and ``propagate_uncertainty`` gives
the probability with an interval that includes the surrogate's own error.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from sktangent import Tangents, TangentSurrogate, propagate_uncertainty

N_BATCHES = 3
N_MEMBERS = "auto"
INPUTS = {
    "frequency": stats.lognorm(0.1, scale=0.6),
    "stiffness": stats.lognorm(0.1),
    "damping": stats.lognorm(0.2, scale=0.1),
    "unbalance": stats.norm(1, 0.1),
}
LIMITS = {"amplitude": (None, 3.2)}


def amplitude(frequency, stiffness, damping, unbalance):
    ratio = frequency / stiffness**0.5
    return unbalance / np.sqrt((1 - ratio**2) ** 2 + (2 * damping * ratio) ** 2)


def fit(X):
    rows = X.to_numpy()
    y = pd.Series(amplitude(*rows.T), name="amplitude")
    partials = [amplitude(*(rows + 1e-20j * axis).T).imag * 1e20 for axis in np.eye(4)]
    tangents = Tangents.from_jacobian(X, y, np.transpose(partials))
    return TangentSurrogate(N_MEMBERS, random_state=0).fit(X, y, tangents=tangents)


# The first runs reach three deviations out.
shares = stats.norm.cdf(6 * stats.qmc.LatinHypercube(4, seed=0).random(10) - 3)
X = pd.DataFrame(
    {name: INPUTS[name].ppf(s) for name, s in zip(INPUTS, shares.T, strict=True)}
)
history = {}
for batch in range(N_BATCHES + 1):
    model = fit(X)
    result = propagate_uncertainty(model, INPUTS, limits=LIMITS, random_state=0)
    history[len(X)] = 1 - np.array(result.probability)
    if batch < N_BATCHES:
        more = model.suggest(INPUTS, 3, goal="boundary", constraints=LIMITS)
        X = pd.concat([X, more], ignore_index=True)
print(result)

# %%
# Here the simulator is a formula, so two million runs of it can check the answer.

rng = np.random.default_rng(0)
truth = np.mean(amplitude(*(one.rvs(2_000_000, rng) for one in INPUTS.values())) > 3.2)
estimates, *ends = np.transpose(list(history.values()))
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.errorbar(
    list(history), estimates, abs(ends[::-1] - estimates), fmt="o", label="Surrogate"
)
left.axhline(truth, color="black", linestyle="--", label="Monte Carlo")
left.set(xlabel="Runs", ylabel="Probability of failure", xticks=list(history))
left.legend()
result.plot(right)
plt.show()
