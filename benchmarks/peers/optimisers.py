"""Loops that choose runs with BoTorch or SMT's EGO, from the values alone."""

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.acquisition.multi_objective.logei import (
    qLogNoisyExpectedHypervolumeImprovement,
)
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from botorch.sampling import SobolQMCNormalSampler
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning
from gpytorch.mlls import ExactMarginalLogLikelihood
from smt.applications import EGO
from smt.design_space import DesignSpace
from smt.surrogate_models import KRG


def by_ego(source, X, seed, n_steps):
    space = DesignSpace(source.bounds, seed=seed)
    kriging = KRG(design_space=space, print_global=False, n_start=3)
    ego = EGO(
        n_iter=n_steps, criterion="EI", xdoe=X, surrogate=kriging, n_start=10, seed=seed
    )
    return ego.optimize(fun=lambda rows: source.run(rows)[1])[3]


def by_botorch(source, X, seed, n_steps):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    box = torch.tensor(source.bounds.T)
    for _ in range(n_steps):
        gains = -torch.tensor(source.run(X)[1])
        process = SingleTaskGP(
            torch.tensor(X), gains, input_transform=Normalize(X.shape[1], bounds=box)
        )
        fit_gpytorch_mll(ExactMarginalLogLikelihood(process.likelihood, process))
        criterion = LogExpectedImprovement(process, gains.max())
        row, _ = optimize_acqf(criterion, box, q=1, num_restarts=10, raw_samples=512)
        X = np.vstack([X, row.numpy()])
    return X


def in_space(problem, X, seed, corner, n_steps):
    """Continuous problems get its optimiser, and the others 4,000 new feasible rows."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)

    def encoded(X):
        levels = X[:, -1:] == np.arange(problem.n_levels)
        return torch.tensor(np.c_[X[:, : X.shape[1] - (problem.n_levels > 0)], levels])

    for step in range(n_steps):
        gains, rows = -torch.tensor(problem.costs(X)), encoded(X)
        pool = problem.random(4000, 100 * seed + step + 10)
        box = torch.stack(encoded(pool).aminmax(dim=0))
        model = SingleTaskGP(
            rows, gains, input_transform=Normalize(len(box.T), bounds=box)
        )
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if corner is None:
            criterion = LogExpectedImprovement(model, gains.max())
        else:
            sampler = SobolQMCNormalSampler(torch.Size([32]))
            criterion = qLogNoisyExpectedHypervolumeImprovement(
                model, (-corner).tolist(), rows, sampler, prune_baseline=True
            )
        if problem.discrete or problem.constraint:
            row = optimize_acqf_discrete(criterion, 1, choices := encoded(pool))[0]
            row = pool[(choices == row).all(axis=1).numpy().argmax()]
        else:
            options = {"maxiter": 30}
            row = optimize_acqf(criterion, box, 1, 4, 256, options)[0].numpy()
        X = np.vstack([X, row])
    return X


def hypervolume(costs, corner):
    boxes = DominatedPartitioning(-torch.tensor(corner), -torch.tensor(costs))
    return boxes.compute_hypervolume().item()
