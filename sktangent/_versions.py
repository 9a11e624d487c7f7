"""Describe this install, for a bug report."""

from __future__ import annotations

import sys

import sklearn

from .engine._compiled import _program


def show_versions() -> None:
    """Print the kernels in use, and the versions of sktangent and what it runs on.

    The kernels are "numpy" if the package was installed without a C compiler, and
    otherwise the widest instructions that the processor has. The environment variable
    ``SKTANGENT_KERNELS`` picks another of those available.

    Examples
    --------
    >>> from sktangent import show_versions
    >>> show_versions()  # doctest: +ELLIPSIS
    sktangent:
          version: ...
          kernels: ...
    """
    kernels = _program.in_use
    facts = {
        "version": sys.modules[__package__].__version__,
        "kernels": kernels if kernels == "numpy" else f"compiled ({kernels})",
        "available": ", ".join(_program.AVAILABLE),
        "threads": _program.n_threads(),
    }
    print("sktangent:", *(f"{k:>13}: {v}" for k, v in facts.items()), sep="\n")
    sklearn.show_versions()
