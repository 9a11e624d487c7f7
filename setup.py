"""Build the compiled kernels. If that fails, the package installs without them."""

import zlib
from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("sktangent/engine/_compiled/src")
# The package computes the same, to notice a build that is older than its source.
DIGEST = zlib.crc32(b"".join(map(Path.read_bytes, sorted(SOURCES.glob("*.[ch]")))))
# These come after a user's flags, and undo any that would change the arithmetic. When
# linking, those would also turn off denormals for the whole process.
EXACT = ["-O2", "-fno-fast-math", "-fno-unsafe-math-optimizations"]

setup(
    ext_modules=[
        Extension(
            "sktangent.engine._compiled._native",
            sorted(path.as_posix() for path in SOURCES.glob("*.c")),
            depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
            define_macros=[("SOURCE_DIGEST", f"{DIGEST}UL")],
            # No -march, as instructions are chosen at run time. -O3 takes longer to
            # build and gains nothing.
            extra_compile_args=[
                *EXACT,
                *("-g0", "-ffp-contract=fast", "-fno-math-errno"),
                *("-ftree-vectorize", "-fvisibility=hidden", "-Wno-psabi", "-pthread"),
            ],
            extra_link_args=[*EXACT, "-pthread"],
            libraries=["m"],
            optional=True,
        )
    ]
)
