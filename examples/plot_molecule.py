"""
Forces in a molecule
====================

A molecule's energy does not change when it moves or turns, or when like atoms swap
places. Inverse distances take care of the first two, and ``symmetry`` of the third. The
pipeline carries the forces through to the surrogate. Beside it stands a kernel of the
GDML kind (Chmiela and others, 2018), which learns from the forces alone.
"""

import itertools

import matplotlib.pyplot as plt
import numpy as np
from sklearn.preprocessing import FunctionTransformer

from sktangent import Tangents, TangentSurrogate, make_tangent_pipeline

N_POSES = 40
N_MEMBERS = "auto"

# Ammonia in ångström: the nitrogen, and then three hydrogens.
turns = 2 * np.pi * np.arange(3) / 3
rest = np.r_[[[0, 0, 0.38]], np.c_[0.94 * np.cos(turns), 0.94 * np.sin(turns), [0] * 3]]
first, second = np.triu_indices(4, 1)


def inverse_distances(X):
    atoms = X.reshape(len(X), 4, 3)
    return ((atoms[:, first] - atoms[:, second]) ** 2).sum(axis=2) ** -0.5


def energy(X):
    """Morse bonds, with a coupling between them, in eV."""
    lengths = 1 / inverse_distances(X) - 1 / inverse_distances(rest[None])
    stretch = 1 - np.exp(-2 * lengths)
    return stretch**2 @ [4, 4, 4, 0.5, 0.5, 0.5] + 3 * stretch[:, :3].prod(axis=1)


def slopes(function, X):
    return np.stack([function(X + 1e-30j * e).imag * 1e30 for e in np.eye(12)], axis=1)


poses = rest.ravel() + np.random.default_rng(0).normal(0, 0.08, (N_POSES + 50, 12))
X, X_test = poses[:N_POSES], poses[N_POSES:]
y, gradients, truth = energy(X), slopes(energy, X), slopes(energy, X_test)

# %%
# A swap of hydrogens permutes the six distances. A force is minus the gradient.

places = np.zeros((4, 4), int)
places[first, second] = places[second, first] = range(6)
orders = [[0, *some] for some in itertools.permutations([1, 2, 3])]
swaps = [places[np.ix_(order, order)][first, second] for order in orders]

found = {}
for name, symmetry in {"No symmetry": None, "With symmetry": swaps}.items():
    surrogate = TangentSurrogate(N_MEMBERS, symmetry=symmetry, random_state=0)
    model = make_tangent_pipeline(FunctionTransformer(inverse_distances), surrogate)
    model.fit(X, y, tangents=Tangents.from_jacobian(X, y, gradients))
    found[name] = model.predict_jacobian(X_test)

# %%
# The kernel between forces: the second derivatives of Matérn's, summed over the swaps.


def kernel(left, right, length=10):
    (x, v), (z, u) = (
        (inverse_distances(a), slopes(inverse_distances, a)) for a in (left, right)
    )
    total = 0
    for swap in swaps:
        apart, w = 5**0.5 / length * (x[:, None] - z[:, swap]), u[..., swap]
        r = np.linalg.norm(apart, axis=2)[:, None, :, None]
        along = np.einsum("iad,ijd,jbe,ije->iajb", v, apart, w, apart, optimize=True)
        total += np.exp(-r) * ((1 + r) * np.tensordot(v, w, (2, 2)) - along)
    return total.reshape(left.size, right.size)


K = kernel(X, X)
weights = np.linalg.solve(K + 1e-10 * K.max() * np.eye(len(K)), gradients.ravel())
found["GDML's kernel"] = (kernel(X_test, X) @ weights).reshape(truth.shape)

errors = {name: 1000 * np.abs(some - truth).mean() for name, some in found.items()}
_, ax = plt.subplots(figsize=(6, 2.5), layout="constrained")
ax.barh(list(errors), list(errors.values()))
ax.set(xlabel="Mean error of a force, in meV/Å", xscale="log")
plt.show()
