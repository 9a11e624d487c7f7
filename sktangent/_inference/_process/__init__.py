"""The Gaussian process. Its kernel and its solver are arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ...engine._cholesky import forward_solve, solve
from ...engine._layer import Array
from .._functionals import Functional
from .._observations import Observations
from .._posterior import FittedPosterior, MeanNetwork
from ._cholesky import Factorization
from ._kernel import Expansion, Kernel

if TYPE_CHECKING:
    from typing_extensions import Self

# From a kernel and all observations to the mean, and to what gives the error bars.
Solver: TypeAlias = Callable[[Kernel, Observations], tuple[Expansion, Factorization]]


def by_cholesky(kernel: Kernel, seen: Observations) -> tuple[Expansion, Factorization]:
    """Solve exactly."""
    factorization = Factorization(kernel, seen)
    return factorization.expansion(), factorization


@dataclass(frozen=True, eq=False)
class GaussianProcess(FittedPosterior):
    """The posterior of outputs that share a kernel, and their weights.

    The mean's `expansion` has a centre at each row of the `observations`, which give
    the error bars. Each output has the kernel over a gain of its own. What is None is
    found from the observations when it is needed.
    """

    kernel: Kernel
    observations: Observations
    expansion: Expansion | None = None
    gains: Array | None = None

    @classmethod
    def of(
        cls, kernel: Kernel, seen: Observations, solver: Solver = by_cholesky
    ) -> Self:
        """Condition a kernel on some observations."""
        expansion, factorization = solver(kernel, seen)
        del factorization.covariance  # Only a search needs it.
        kernel, seen = factorization.kernel, factorization.observations
        found = cls(kernel, seen, expansion, factorization.gains)
        vars(found)["factorization"] = factorization  # This fills the cache.
        return found

    @cached_property
    def factorization(self) -> Factorization:
        """The covariance of the observations."""
        found = Factorization(self.kernel, self.observations)
        del found.covariance
        return found

    def __getstate__(self) -> dict[str, Any]:
        # A matrix is quicker to factor again than to send.
        return vars(replace(self))

    @property
    def n_outputs(self) -> int:
        return self.observations.n_outputs

    @property
    def _gains(self) -> Array:
        return self.factorization.gains if self.gains is None else self.gains

    @cached_property
    def coefficients(self) -> Expansion:
        """The expansion of the mean."""
        return self.expansion or self.factorization.expansion()

    @cached_property
    def networks(self) -> list[MeanNetwork]:
        centres = self.kernel.warped(Functional.values(self.observations.x)).u
        return [self.kernel.network(centres, self.coefficients)]

    @cached_property
    def noise(self) -> Array:
        seen, found = self.observations, self.factorization
        slopes = np.where(seen.has_value, found.output.f_x, np.inf)
        stretch = (slopes**-2).sum(axis=0) / seen.has_value.sum(axis=0).clip(1)
        # On exact data the nugget can exceed the noise, and then sets the error.
        noises = np.exp(self.kernel.at.noises)[:, None] / self._gains
        return (noises + found.absorbed) * stretch

    def variance(self, f: Functional) -> Array:
        """Return the variances, to first order in the output's warp."""
        kernel, found = self.kernel, self.factorization
        cross = found.cross(rows := kernel.warped(f))
        half, prior = forward_solve(found.lower, cross.T), kernel.diagonal(rows)
        variances = prior - np.einsum("ij,ij->j", half, half).reshape(prior.shape)
        variances = np.maximum(variances, 1e-15 * prior)[..., None] / self._gains
        if not kernel.warps_output:
            return variances[:, f.span] * np.ones(self.observations.n_outputs)
        z = (cross @ found.alpha).reshape(variances.shape)
        jet = kernel.output_jet(z[:, :1], is_inverse=True)
        bent = (jet.f_xx * z) ** 2 * variances[:, :1]
        bent[:, 0] = 0
        return (jet.f_x**2 * variances + bent)[:, f.span]

    def _slopes(self, cross: Array, n_rows: int, output: int) -> Array:
        """Return the slope of the output's warp at some rows, (n, 1)."""
        z = cross[:: len(cross) // max(n_rows, 1) or 1] @ self.factorization.alpha
        return self.kernel.output_jet(z, is_inverse=True).f_x[:, [output]]

    def covariance(self, f: Functional, g: Functional, output: int) -> Array:
        kernel, known = self.kernel, self.factorization
        sets = [kernel.warped(some) for some in (f, g)]
        crosses = [known.cross(some) for some in sets]
        found = kernel.matrix(*sets)[0] - crosses[0] @ solve(known.lower, crosses[1].T)
        for some, cross in zip((f, g), crosses, strict=True):
            n, k = len(some.x), some.v.shape[1]
            found = found.reshape(n, 1 + k, -1)[:, some.span]
            found = found * self._slopes(cross, n, output)[..., None]
            found = found.reshape(n * some.width, -1).T
        return found / self._gains[output % len(self._gains)]

    def response(self, f: Functional, factors: Array, output: int) -> list[MeanNetwork]:
        """Return it, as the difference of two means: it is inside the output's warp."""
        kernel, known, mean = self.kernel, self.factorization, self.coefficients
        cross = known.cross(rows := kernel.warped(f))
        factors = factors * self._slopes(cross, len(f.x), output)
        factors = factors / self._gains[output % len(self._gains)]
        own = -known.table(solve(known.lower, factors.ravel() @ cross))
        picks = np.eye(1, self.observations.n_outputs, output)
        old, new = (
            kernel.expansion(at, table[..., None] * picks)
            for at, table in [(known.rows, own), (rows, factors)]
        )
        both = Expansion(
            np.vstack([mean.a + old.a, new.a]),
            np.vstack([mean.c + old.c, new.c]),
            mean.offset + old.offset + new.offset,
            mean.plane + old.plane + new.plane,
        )
        centres = np.vstack([known.rows.u, rows.u])
        return [kernel.network(centres, both), self.networks[0]._replace(factors=-1.0)]

    def to_plain(self) -> dict[str, Any]:
        """Return dicts, lists and arrays alone. Factors of matrices are found again."""
        return {
            "kernel": self.kernel.to_plain(),
            "observations": list(self.observations),
            "expansion": self.expansion and list(self.expansion),
            "gains": self.gains,
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Undo `to_plain`."""
        kernel, seen = Kernel.from_plain(plain["kernel"]), plain["observations"]
        expansion = plain["expansion"] and Expansion(*plain["expansion"])
        return cls(kernel, Observations(*seen), expansion, plain["gains"])
