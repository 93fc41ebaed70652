"""Builds the C library and its binding. The rest of the package's description is in pyproject.toml."""

import numpy as np
from setuptools import Extension, setup

PACKAGE = "the package"
LIBRARY = "the library"
# These come after CFLAGS, so that no setting of the machine's lets the compiler change the arithmetic.
FLAGS = ["-O2", "-g0", "-fno-fast-math", "-ffp-contract=off", "-fvisibility=hidden", "-pthread"]

if __name__ == "__main__":
    binding = Extension(
        f"{PACKAGE}._binding",
        sources=["binding/binding.c", LIBRARY],
        include_dirs=[np.get_include()],
        libraries=["m"],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
    )
    # An earlier build may have had another compiler, so nothing of it is used again.
    setup(ext_modules=[binding], options={"build": {"force": True}})
