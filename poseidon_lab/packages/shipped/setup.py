"""Builds the C library and its binding. The rest of the package's description is in pyproject.toml."""

import sysconfig

import numpy as np
from setuptools import Extension, setup

PACKAGE = "the package"
LIBRARY = "the library"
# These come after CFLAGS, so that no setting of the machine's lets the compiler change the arithmetic.
# The link needs them too: with fast math, it adds code that flushes subnormals in the whole process.
STRICT = ["-O2", "-fno-fast-math", "-ffp-contract=off"]
# The JIT orders its instructions for the CPU that runs it. This asks for the same, and adds none that other CPUs lack.
TUNING = ["-mtune=native"] if sysconfig.get_platform() == "linux-x86_64" else []

if __name__ == "__main__":
    binding = Extension(
        f"{PACKAGE}._binding",
        sources=["binding/binding.c", LIBRARY],
        include_dirs=[np.get_include()],
        libraries=["m"],
        extra_compile_args=[*STRICT, *TUNING, "-g0", "-fvisibility=hidden", "-pthread"],
        extra_link_args=[*STRICT, "-fno-unsafe-math-optimizations", "-pthread"],
    )
    # An earlier build may have had another compiler, so nothing of it is used again.
    setup(ext_modules=[binding], options={"build": {"force": True}})
