"""The speed workloads, and the same training written for each library.

Each trainer takes a workload and its data, and returns a function that trains a new
network for some epochs: Adam, tanh, weight decay, and a shuffle in each epoch.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.neural_network import MLPClassifier

from sktangent import TangentMLPClassifier, TangentMLPRegressor, Tangents

RATE, DECAY, MU = 1e-3, 1e-4, 0.1


@dataclass(frozen=True)
class Workload:
    """One output is a regression with its Jacobian; more are classes."""

    n_rows: int
    widths: tuple
    batch: int
    n_directions: int
    n_epochs: int

    @property
    def is_surrogate(self):
        return self.widths[-1] == 1

    def data(self, dtype):
        """Return X, y, and the Jacobian (n, d) or the directions (n, k, d)."""
        rng = np.random.default_rng(0)
        d, m = self.widths[0], self.widths[-1]
        X = rng.standard_normal((self.n_rows, d), dtype)
        if self.is_surrogate:
            return X, np.sin(X).sum(axis=1), np.cos(X)
        y = (X @ rng.standard_normal((d, m))).argmax(axis=1)
        return X, y, rng.standard_normal((len(X), self.n_directions, d), dtype) / 8

    def parameters(self, dtype):
        rng = np.random.default_rng(0)
        return [
            (rng.standard_normal((a, b), dtype) / a**0.5, np.zeros(b, dtype))
            for a, b in pairwise(self.widths)
        ]


WORKLOADS = {
    "S8": Workload(2000, (8, 32, 32, 1), 32, 8, 20),
    "D0": Workload(1797, (64, 100, 10), 200, 0, 40),
    "D4": Workload(1797, (64, 100, 10), 200, 4, 20),
    "M0": Workload(10_000, (784, 256, 128, 10), 128, 0, 3),
    "M4": Workload(10_000, (784, 256, 128, 10), 128, 4, 2),
}


def _settings(work):
    return {
        "hidden_layer_sizes": work.widths[1:-1],
        "activation": "tanh",
        "solver": "adam",
        "learning_rate": "constant",
        "learning_rate_init": RATE,
        "alpha": DECAY,
        "batch_size": work.batch,
        "n_iter_no_change": 10**6,
        "random_state": 0,
    }


def ours(work, X, y, v):
    if work.is_surrogate:
        kind, tangents = TangentMLPRegressor, Tangents.from_jacobian(X, y, v)
    else:
        kind, tangents = TangentMLPClassifier, Tangents(X, v)
    model = kind(mu=MU, **_settings(work))
    return lambda n: model.set_params(max_iter=n).fit(X, y, tangents=tangents)


def scikit_learn(work, X, y, v):
    if work.n_directions:
        return None
    return lambda n: MLPClassifier(max_iter=n, **_settings(work)).fit(X, y)


def _carried(parameters, x, v, tanh):
    """Return the logits and, if there are directions, their tangents."""
    for i, (matrix, bias) in enumerate(parameters, 1):
        x, v = x @ matrix + bias, None if v is None else v @ matrix
        if i < len(parameters):
            x = tanh(x)
            v = None if v is None else v * (1 - x * x)[:, None]
    return x, v


def _fisher(p, u):
    p = p[:, None]
    centred = u - (p * u).sum(-1)[..., None]
    return 0.5 * MU * (p * centred**2).sum() / len(u)


def pytorch(work, X, y, v):
    import torch

    start = work.parameters(X.dtype)
    X, y, v = map(torch.from_numpy, (X, y, v))
    axes = torch.eye(X.shape[1], dtype=X.dtype)[None]

    def loss(parameters, rows):
        if work.is_surrogate:
            z, u = _carried(parameters, X[rows], axes, torch.tanh)
            misfit = ((u[..., 0] - v[rows]) ** 2).sum(1)
            return 0.5 * ((z[:, 0] - y[rows]) ** 2 + MU * misfit).mean()
        directions = v[rows] if work.n_directions else None
        z, u = _carried(parameters, X[rows], directions, torch.tanh)
        value = torch.nn.functional.cross_entropy(z, y[rows])
        return value if u is None else value + _fisher(z.softmax(1), u)

    def train(n_epochs):
        parameters = [[torch.tensor(a, requires_grad=True) for a in p] for p in start]
        flat = [array for pair in parameters for array in pair]
        adam = torch.optim.Adam(flat, RATE, weight_decay=DECAY, fused=True)
        for _ in range(n_epochs):
            for rows in torch.randperm(len(X)).split(work.batch):
                adam.zero_grad()
                loss(parameters, rows).backward()
                adam.step()

    return train


def jax_scan(work, X, y, v):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", X.dtype == np.float64)
    start = jax.tree.map(jnp.asarray, work.parameters(X.dtype))
    data = tuple(map(jnp.asarray, (X, y, v)))

    def loss(parameters, x, y, v):
        if work.is_surrogate:
            z, pull = jax.vjp(lambda x: _carried(parameters, x, None, jnp.tanh)[0], x)
            misfit = ((pull(jnp.ones_like(z))[0] - v) ** 2).sum(1)
            return 0.5 * ((z[:, 0] - y) ** 2 + MU * misfit).mean()
        z, u = _carried(parameters, x, v if work.n_directions else None, jnp.tanh)
        log_p = jax.nn.log_softmax(z)
        value = -jnp.take_along_axis(log_p, y[:, None], 1).mean()
        return value if u is None else value + _fisher(jnp.exp(log_p), u)

    def step(state, rows, data):
        parameters, first, second, t = state
        g = jax.grad(loss)(parameters, *(array[rows] for array in data))
        g = jax.tree.map(lambda g, p: g + DECAY * p, g, parameters)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, g)
        second = jax.tree.map(lambda s, g: 0.95 * s + 0.05 * g * g, second, g)
        rate = RATE * jnp.sqrt(1 - 0.95**t) / (1 - 0.9**t)
        parameters = jax.tree.map(
            lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8),
            *(parameters, first, second),
        )
        return parameters, first, second, t + 1

    @jax.jit
    def epoch(state, order, data):
        whole = len(order) // work.batch * work.batch
        batches = order[:whole].reshape(-1, work.batch)
        state, _ = jax.lax.scan(lambda s, r: (step(s, r, data), None), state, batches)
        return step(state, order[whole:], data) if whole < len(order) else state

    def train(n_epochs):
        zeros = jax.tree.map(jnp.zeros_like, start)
        state = start, zeros, zeros, jnp.ones((), X.dtype)
        rng = np.random.default_rng(0)
        for _ in range(n_epochs):
            state = epoch(state, rng.permutation(len(X)), data)
        jax.block_until_ready(state)

    return train


def products(work, X, y, v):
    """The matrix products of an epoch, and nothing else."""
    # A Jacobian of one output needs one tangent a row, and the input's adjoint.
    k = 1 if work.is_surrogate else work.n_directions
    rng, calls = np.random.default_rng(0), []
    for i, (matrix, _) in enumerate(work.parameters(X.dtype)):
        shapes = [((1 + k) * work.batch, width) for width in matrix.shape]
        x, z = (rng.standard_normal(shape, X.dtype) for shape in shapes)
        calls += [(x, matrix, z.copy()), (x.T, z, matrix.copy())]
        calls += [(z, matrix.T, x.copy())] * (i > 0 or work.is_surrogate)

    def train(n_epochs):
        for _ in range(round(n_epochs * work.n_rows / work.batch)):
            for call in calls:
                np.matmul(*call)

    return train


TRAINERS = {
    "sktangent": ours,
    "scikit-learn": scikit_learn,
    "PyTorch": pytorch,
    "JAX": jax_scan,
    "products": products,
}
