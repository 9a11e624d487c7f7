"""Small simulators. Each takes arrays of parameters, complex ones too."""

import numpy as np


def integrate(rate, state, duration, n_steps=120):
    """The classical Runge–Kutta method."""
    h = duration / n_steps
    for i in range(n_steps):
        a = rate(i * h, state)
        b = rate((i + 0.5) * h, state + h / 2 * a)
        c = rate((i + 0.5) * h, state + h / 2 * b)
        d = rate((i + 1) * h, state + h * c)
        state = state + h / 6 * (a + 2 * b + 2 * c + d)
    return state


def oscillator(damping, stiffness, hardening, force, frequency):
    """Where a driven Duffing oscillator is after eight seconds."""

    def rate(t, state):
        x, speed = state
        spring = stiffness * x + hardening * x**3
        return np.array(
            [speed, force * np.cos(frequency * t) - damping * speed - spring]
        )

    return integrate(rate, np.zeros((2, len(force))), 8)[0]


def epidemic(contact, recovery, onset, seeded):
    """The share that an SEIR epidemic has reached after sixty days."""

    def rate(t, state):
        healthy, exposed, ill = state
        new = contact * healthy * ill
        return np.array([-new, new - onset * exposed, onset * exposed - recovery * ill])

    return 1 - integrate(rate, np.array([1 - seeded, 0 * seeded, seeded]), 60)[0]


def reactor(coolant, feed, cooling, heat, duration):
    """The yield of B in a cooled batch reactor with A → B → C."""

    def rate(t, state):
        a, b, temperature = state
        first = np.exp(5000 * (1 / 350 - 1 / temperature)) * a
        second = 0.3 * np.exp(7000 * (1 / 350 - 1 / temperature)) * b
        warming = heat * first - cooling * (temperature - coolant)
        return np.array([-first, first - second, warming])

    return integrate(rate, np.array([feed, 0 * feed, coolant]), duration, 300)[1]


def truss(*areas):
    """The tip's deflection and a root bar's stress in the ten-bar cantilever."""
    nodes = np.array([[2, 1], [2, 0], [1, 1], [1, 0], [0, 1], [0, 0]]) * 360.0
    bars = [(4, 2), (2, 0), (5, 3), (3, 1), (2, 3), (0, 1)]
    bars += [(4, 3), (5, 2), (2, 1), (3, 0)]
    strains, lengths = np.zeros((10, 6, 2)), np.zeros(10)
    for bar, (a, b) in enumerate(bars):
        along = nodes[b] - nodes[a]
        lengths[bar] = np.linalg.norm(along)
        strains[bar, [a, b]] = np.outer([-1, 1], along) / lengths[bar] ** 2
    strains = strains[:, :4].reshape(10, 8)  # The last two nodes are held.
    volumes = np.array(areas).T * lengths
    stiffness = 1e4 * np.einsum("nb,bi,bj->nij", volumes, strains, strains)
    load = np.array([0, 0, 0, -100, 0, 0, 0, -100.0])
    moves = np.linalg.solve(stiffness, load[None, :, None])[..., 0]
    return -moves[:, 3], 1e4 * moves @ strains[0]


def plate(*modes, size=6):
    """The centre's temperature in a plate of uneven conductivity: bilinear elements."""
    centres = (np.arange(size) + 0.5) / size
    waves = [(i, j) for i in range(3) for j in range(3)][1:]
    shapes = [
        np.outer(*np.cos(np.pi * np.outer(wave, centres))) * 2 / (1 + sum(wave))
        for wave in waves
    ]
    conductivity = np.exp(np.einsum("kn,kij->nij", np.array(modes), shapes))
    element = np.array([np.roll([4, -1, -2, -1], shift) for shift in range(4)]) / 6
    number = np.arange((size + 1) ** 2).reshape(size + 1, size + 1)
    matrix = np.zeros((len(conductivity), number.size, number.size), conductivity.dtype)
    for i, j in np.ndindex(size, size):
        at = number[[i, i + 1, i + 1, i], [j, j, j + 1, j + 1]]
        matrix[:, at[:, None], at] += conductivity[:, i, j, None, None] * element
    free = number[1:-1, 1:-1].ravel()
    source = np.full((1, len(free), 1), size**-2.0)
    return np.linalg.solve(matrix[:, free[:, None], free], source)[:, len(free) // 2, 0]
