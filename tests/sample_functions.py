"""Small functions for the tests of passes, and a way to run them."""

import poseidon_lab as lab
from poseidon_lab.ir.types import convert
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute

LOOPS_AND_MEMORY = """
import math

WEIGHTS = (0.5, 2.0, 4.0)

def kernel(x, out):
    recent = [0.0, 0.0]
    total = 0.0
    for i in range(len(out)):
        recent[i % 2] = x * WEIGHTS[i % 3]
        if recent[0] > 1 and not x < 0:
            total += math.sqrt(recent[1])
        else:
            total = max(total, x) - i
        out[i] = total
    return total
"""


def body(source):
    return lab.kernel(source).body


def ops(function):
    return [instr.op for instr in function.instructions()]


def run(function, **columns):
    """The function's first result at each point."""
    arrays = {param.name: convert(columns[param.name], param.type) for param in function.params}
    count = len(next(iter(arrays.values())))
    return execute(CpuProgram(function, optimize=False), Points(count, arrays))[0][:, 0]
