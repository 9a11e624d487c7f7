"""SOAP on a regressor of three tanh layers, as one jitted program an epoch."""

from itertools import pairwise

import numpy as np

INTERVAL = 20


def jax_soap(X, y, sizes, batch, rate, alpha):
    """Return a function that trains for some epochs, of whole intervals of batches."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", X.dtype == np.float64)
    rng, data = np.random.default_rng(0), (jnp.asarray(X), jnp.asarray(y))

    def first(a, b):
        W = jnp.asarray(rng.standard_normal((a + 1, b), X.dtype) / a**0.5)
        bases = [jnp.eye(n, dtype=X.dtype) for n in W.shape]
        return W, 0 * W, 0 * W, *bases, *(0 * Q for Q in bases)

    def loss(matrices, x, y):
        for W in matrices[:-1]:
            x = jnp.tanh(x @ W[:-1] + W[-1])
        return jnp.mean((x @ matrices[-1][:-1, 0] + matrices[-1][-1, 0] - y) ** 2) / 2

    def moved(layer, G, t):
        W, m, v, QL, QR, L, R = layer
        G = G + alpha * W
        rotated = QL.T @ G @ QR
        m, v = 0.9 * m + 0.1 * rotated, 0.95 * v + 0.05 * rotated**2
        step = rate * jnp.sqrt(1 - 0.95**t) / (1 - 0.9**t) * m / (jnp.sqrt(v) + 1e-8)
        return W - QL @ step @ QR.T, m, v, QL, QR, L + G @ G.T, R + G.T @ G

    def refreshed(layer):
        W, m, v, QL, QR, L, R = layer
        left, right = jnp.linalg.qr(L @ QL)[0], jnp.linalg.qr(R @ QR)[0]
        return W, left.T @ QL @ m @ QR.T @ right, v, left, right, 0.8 * L, 0.8 * R

    @jax.jit
    def epoch(state, order, data):
        def step(state, rows):
            layers, t = state
            slopes = jax.grad(loss)([s[0] for s in layers], *(a[rows] for a in data))
            return (
                [moved(*pair, t) for pair in zip(layers, slopes, strict=True)],
                t + 1,
            ), None

        def interval(state, batches):
            (layers, t), _ = jax.lax.scan(step, state, batches)
            return ([*map(refreshed, layers)], t), None

        return jax.lax.scan(interval, state, order.reshape(-1, INTERVAL, batch))[0]

    start = [first(*ends) for ends in pairwise([X.shape[1], *sizes, 1])]

    def train(n_epochs):
        state = start, jnp.ones((), X.dtype)
        for _ in range(n_epochs):
            state = epoch(state, rng.permutation(len(X)), data)
        jax.block_until_ready(state)

    return train
