"""Build the compiled kernels. If that fails, the package installs without them."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("sktangent/engine/_compiled/src")

setup(
    ext_modules=[
        Extension(
            "sktangent.engine._compiled._native",
            sorted(path.as_posix() for path in SOURCES.glob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
            # No -march, as instructions are chosen at run time. No -ffast-math, which
            # would lose NaN. -O3 takes longer to build and gains nothing.
            extra_compile_args=[
                *("-O2", "-g0", "-ffp-contract=fast", "-fno-math-errno"),
                *("-ftree-vectorize", "-fvisibility=hidden", "-Wno-psabi", "-pthread"),
            ],
            extra_link_args=["-pthread"],
            libraries=["m"],
            optional=True,
        )
    ]
)
