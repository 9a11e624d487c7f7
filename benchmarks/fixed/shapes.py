"""Simulators and tables of which a shape is known."""

import numpy as np

from .cases import analytic


@analytic([0, 0.2, 0.2, 0], [1, 5, 5, 3])
def springs(load, first, second, hardening):
    """The work of a load on two hardening springs in series."""
    k = np.array([first, second])
    u = load / k
    for _ in range(40):
        u = u - (k * u + hardening * u**3 - load) / (k + 3 * hardening * u**2)
    return load * u.sum(axis=0)


@analytic([0, 0.3, 0], [3, 3, 1])
def conversion(time, rate, dilution):
    """The share that has reacted. It saturates."""
    return 1 - np.exp(-((rate * time) ** 2) / (1 + 3 * dilution))


# Each with its runs, and what is known.
SHAPED = {
    "springs": (springs, 25, [1, -1, -1, -1], [0, 0, 0, 1], (0, None)),
    "conversion": (conversion, 12, [1, 1, -1], [0, 0, 0], (0, 1)),
}


# A package's table, its target, and the sign of some features. Other numbers are free.
MONOTONE = {
    "Auto": ("ISLR", "mpg", {"weight": -1, "horsepower": -1, "displacement": -1}),
    "HousePrices": ("AER", "price", {"lotsize": 1, "bathrooms": 1, "stories": 1}),
    "CPS1985": ("AER", "wage", {"education": 1}),
    "concrete": (
        "modeldata",
        "compressive_strength",
        {"cement": 1, "age": 1, "water": -1},
    ),
    "Computers": ("Ecdat", "price", {"speed": 1, "hd": 1, "ram": 1, "screen": 1}),
}
