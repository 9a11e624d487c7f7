"""One size of a problem grows by steps of a third. No step should be a cliff."""

import numpy as np

from ..drawn.sweeps import SWEEPS
from ..ratios import losses
from ..report import cell, failures, table
from ..suite import Suite
from .drawn import default_fit

CLIFF = 2
CASES = {
    f"{name}, {size}": (name, size)
    for name, (_, sizes, _) in SWEEPS.items()
    for size in sizes
}


def measure(case, seed):
    estimator, _, problem = SWEEPS[case[0]]
    return default_fit(estimator, problem(case[1], seed), seed)


def jumps(sizes, figures, either_way):
    """Return the greatest factor between neighbours, and the steps that are cliffs."""
    with np.errstate(invalid="ignore"):
        steps = np.nan_to_num(figures[1:] / figures[:-1], nan=1, posinf=np.inf)
    steps = np.maximum(steps, 1 / steps.clip(1e-300)) if either_way else steps
    cliffs = [
        " to ".join(f"{cell(figures[j])} at {sizes[j]:,}" for j in (i, i + 1))
        for i in np.flatnonzero(steps > CLIFF)
    ]
    return steps.max(), "; ".join(cliffs)


def report(results):
    names, sizes = np.array([CASES[case] for case in results.cases], object).T
    rows = []
    for name in dict.fromkeys(names):
        for owner in results.products if (own := names == name).sum() > 1 else []:
            errors, times = (
                np.exp(np.log(found[own]).mean(axis=1))
                for found in (
                    losses(results, owner, "defaults"),
                    results.values(owner, "defaults", "spent"),
                )
            )
            title = name + f", {owner}" * (owner != results.products[0])
            rows.append(
                [
                    title,
                    f"{sizes[own][0]:,} to {sizes[own][-1]:,}",
                    *jumps(sizes[own], errors, False),
                    *jumps(sizes[own], times, True),
                ]
            )
    header = [
        "Sweep",
        "Sizes",
        "Rise in error",
        "Its cliffs",
        "Jump in seconds",
        "Its cliffs",
    ]
    return "\n\n".join([table(header, rows), *failures(results)])


def _suite(of_surrogate, *quick):
    cases = {
        name: case
        for name, case in CASES.items()
        if name.startswith("surrogate") == of_surrogate
    }
    options = {"n_seeds": 2, "quick": quick, "is_drawn": True, "limit": 300}
    return Suite(cases, {"defaults": measure}, report=report, **options)


SUITES = {
    "surrogate-sweeps": _suite(True, "surrogate: outputs, one wild cell, 84"),
    "network-sweeps": _suite(
        False, "classifier: rows, 5619", "regressor: rows, exact values, 2107"
    ),
}
