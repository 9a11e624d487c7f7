"""An exact gradient-enhanced Gaussian process, with GPyTorch's kernels."""

import gpytorch
import numpy as np
import torch
from scipy.optimize import minimize

# Each step of the search factors a matrix of this order.
MOST_OBSERVATIONS = 2500
KERNELS = [gpytorch.kernels.RBFKernelGrad, gpytorch.kernels.Matern52KernelGrad]


def _fit_and_predict(kind, X, table, X_test):
    """Fit length scales, an amplitude, a mean and 1 + d noises by their likelihood."""
    (n, d), kernel = X.shape, kind(ard_num_dims=X.shape[1]).double()
    is_value = torch.eye(1 + d, dtype=X.dtype)[0].repeat(n)

    def system(logs):
        amplitude, mean, noise = logs[d].exp(), logs[d + 1], logs[d + 2 :].exp()
        kernel.lengthscale = logs[:d].exp().detach()
        K = amplitude * kernel(X).to_dense()
        K = K + torch.diag(noise.repeat(n) + 1e-12 * K.diagonal())
        return K, table.ravel() - mean * is_value, amplitude, mean

    def loss(point):
        logs = torch.tensor(point, requires_grad=True)
        K, residual, *_ = system(logs)
        with torch.no_grad():
            factor, failed = torch.linalg.cholesky_ex(K)
            if failed:
                return 1e3, np.zeros_like(point)
            weights = torch.cholesky_solve(residual[:, None], factor)[:, 0]
            value = residual @ weights / 2 + factor.diagonal().log().sum()
            slope = (torch.cholesky_inverse(factor) - weights.outer(weights)) / 2
        kernel.zero_grad()
        ((K * slope).sum() + residual @ weights).backward()
        raw = kernel.raw_lengthscale[0]
        through = kernel.raw_lengthscale.grad[0] / raw.sigmoid() * logs[:d].exp()
        gradient = torch.cat([through, logs.grad[d:]]).detach().numpy()
        return value.item() / len(K), gradient / len(K)

    bounds = [(-3, 6)] * d + [(-5, 14), (-50, 50)] + [(-28, 3)] * (1 + d)
    noises = [-7, -14] if table.numel() <= 700 else [-7]
    options = {"maxfun": 150 if table.numel() <= 1100 else 45}
    starts = [np.r_[[np.log(1.5 * d**0.5)] * d, 0, 0, [v] * (1 + d)] for v in noises]
    runs = [minimize(loss, s, jac=True, bounds=bounds, options=options) for s in starts]
    with torch.no_grad():
        best = torch.tensor(min(runs, key=lambda run: run.fun).x)
        K, residual, amplitude, mean = system(best)
        parts = [kernel(rows, X).to_dense()[:: 1 + d] for rows in X_test.split(200)]
        cross = amplitude * torch.cat(parts)
        solved = torch.linalg.solve(K, cross.T)
        variances = (amplitude - (cross * solved.T).sum(axis=1)).clip(1e-16 * amplitude)
        values = cross @ torch.linalg.solve(K, residual) + mean
        return torch.stack([values, variances.sqrt()]).numpy()


def exact_process(X, y, dy, X_test, return_std=False):
    if X.size + len(X) > MOST_OBSERVATIONS:
        return
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    X, X_test = torch.tensor(X), torch.tensor(X_test)
    tables = torch.tensor(np.concatenate([y[:, :, None], dy], axis=2)).unbind(1)
    for kind in KERNELS:
        found = np.stack([_fit_and_predict(kind, X, t, X_test) for t in tables], axis=2)
        yield found if return_std else found[0]
