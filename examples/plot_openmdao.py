"""
A surrogate as an OpenMDAO component
====================================

Two steel tubes meet above a span and carry a load. Which tube diameter and which height
give the lightest truss that neither yields nor buckles? A few runs of the simulator
train a surrogate, which then stands in for it under an OpenMDAO driver. Its Jacobian is
exact, so ``check_partials`` passes.
"""

import matplotlib.pyplot as plt
import numpy as np
import openmdao.api as om
from openmdao.utils.assert_utils import assert_check_partials
from scipy.stats import qmc

from sktangent import Tangents, TangentSurrogate

N_RUNS = 15
N_MEMBERS = 4
INPUTS = {"diameter": (0.03, 0.09), "height": (0.3, 1.2)}
OUTPUTS = ["mass", "yielding", "buckling"]


def truss(X):
    """Return the mass, and the stress as a share of each of its two limits."""
    diameter, height = X.T
    wall, length = 0.0025, np.sqrt(0.75**2 + height**2)
    area = np.pi * diameter * wall
    stress = 150e3 * length / (2 * height * area)
    critical = np.pi**2 * 210e9 * (diameter**2 + wall**2) / (8 * length**2)
    return np.stack([2 * 7850 * area * length, stress / 4e8, stress / critical], axis=1)


low, high = np.transpose(list(INPUTS.values()))
X = qmc.scale(qmc.Halton(2, seed=0).random(N_RUNS), low, high)
y = truss(X)
# Complex steps stand in for the simulator's adjoint.
jacobian = np.stack([truss(X + 1e-20j * axis).imag / 1e-20 for axis in np.eye(2)], -1)
surrogate = TangentSurrogate(N_MEMBERS, random_state=0)
surrogate.fit(X, y, tangents=Tangents.from_jacobian(X, y, jacobian))

# %%
# The component only passes names to and from the surrogate's columns.


class SurrogateComponent(om.ExplicitComponent):
    def initialize(self):
        self.options.declare("surrogate", recordable=False)

    def setup(self):
        for name, bounds in INPUTS.items():
            self.add_input(name, np.mean(bounds))
        for name in OUTPUTS:
            self.add_output(name)
        self.declare_partials("*", "*")

    def row(self, inputs):
        return np.column_stack([inputs[name] for name in INPUTS])

    def compute(self, inputs, outputs):
        (values,) = self.options["surrogate"].predict(self.row(inputs))
        for name, value in zip(OUTPUTS, values, strict=True):
            outputs[name] = value

    def compute_partials(self, inputs, partials):
        (jacobian,) = self.options["surrogate"].predict_jacobian(self.row(inputs))
        for i, output in enumerate(OUTPUTS):
            for j, name in enumerate(INPUTS):
                partials[output, name] = jacobian[i, j]


problem = om.Problem(reports=False)
problem.model.add_subsystem("truss", SurrogateComponent(surrogate=surrogate), ["*"])
for name, (lower, upper) in INPUTS.items():
    problem.model.add_design_var(name, lower, upper, ref=upper)
problem.model.add_objective("mass", ref=10)
problem.model.add_constraint("yielding", upper=1)
problem.model.add_constraint("buckling", upper=1)
problem.driver = om.ScipyOptimizeDriver(optimizer="SLSQP", disp=False)
problem.setup()
result = problem.run_driver()

checks = problem.check_partials(
    out_stream=None, form="central", step=1e-3, step_calc="rel"
)
assert_check_partials(checks, atol=1e-4, rtol=1e-4)

best = np.column_stack([problem[name] for name in INPUTS])
(promised,), (std,) = surrogate.predict(best, return_std=True)
(true,) = truss(best)
print("Diameter {:.4f} m, height {:.3f} m".format(*best[0]))
for line in zip(OUTPUTS, promised, std, true, strict=True):
    print("{}: promised {:.6f} ± {:.0e}, simulated {:.6f}".format(*line))

# %%

grid = np.meshgrid(*np.linspace(low, high, 60).T)
rows = np.reshape(grid, (2, -1)).T
mass, *shares = surrogate.predict(rows).T.reshape(3, 60, 60)
_, *true_shares = truss(rows).T.reshape(3, 60, 60)

figure, ax = plt.subplots(figsize=(7, 5), layout="constrained")
figure.colorbar(ax.contourf(*grid, mass, 15, cmap="Blues"), label="Mass (kg)")
for i, color in enumerate(["C1", "C3"]):
    ax.contour(*grid, shares[i], [1], colors=color, linewidths=3)
    ax.contour(*grid, true_shares[i], [1], colors="k", linestyles=":")
    ax.plot([], [], color, linewidth=3, label=f"{OUTPUTS[1 + i]} limit")
ax.plot([], [], "k:", label="true limits")
ax.plot(*X.T, "ko", markersize=4, label="runs")
ax.plot(*best.T, "*", color="gold", mec="k", markersize=18, label="optimum")
ax.set(xlabel="Tube diameter (m)", ylabel="Height (m)")
figure.legend(loc="outside upper center", ncols=5, frameon=False)
plt.show()
