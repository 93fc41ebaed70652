"""The FPCore front end. FPCore 2 is the format of the FPBench benchmarks, and Herbie's input language.

`read_cores` takes a file's text apart into a `Core` for each of its forms, and `core_kernel` makes a `Kernel` of
one. For that, `compiler` emits the IR of the body and of the precondition, with the operators and constants of
`operators`, and `preconditions` finds the bounds that the precondition puts on each argument.
"""

from poseidon_lab.frontends.fpcore.compiler import core_kernel
from poseidon_lab.frontends.fpcore.syntax import Core, read_cores

__all__ = ["Core", "core_kernel", "read_cores"]
