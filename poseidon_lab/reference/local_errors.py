"""Each operation's local error: how far off it would be even if its operands were correctly rounded.

The measure is Herbie's: Panchekha, Sanchez-Stern, Wilcox and Tatlock, "Automatically Improving Accuracy for
Floating Point Expressions" (2015).
"""

import math
from collections import defaultdict

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import convert
from poseidon_lab.ir.values import Value
from poseidon_lab.progress import pulse
from poseidon_lab.reference import causes
from poseidon_lab.reference.lockstep import Lockstep
from poseidon_lab.targets.points import Points

# The mean is over this many points, or over as many as fit in this many operations. Each operation is run in
# Python at high precision while the user waits, so these trade the steadiness of the mean against that wait.
_MAX_POINTS = 96
_MAX_OPERATIONS = 12_000


def local_errors(function: Function, points: Points) -> dict[Value, float]:
    """Return the mean local error in bits, on the first points, of each operation that ran there."""
    lockstep = Lockstep(function)
    errors: dict[Value, list[float]] = defaultdict(list)
    operations_run = 0
    for index in range(min(points.count, _MAX_POINTS)):
        pulse()
        point = {
            param.name: convert(points.column(param.name)[index], param.type) for param in function.params
        }
        steps = lockstep.run(point, enough=_MAX_OPERATIONS).steps
        for step in steps:
            bits = causes.local_error(step)
            if not math.isnan(bits):
                errors[step.instr.value].append(bits)
        operations_run += len(steps)
        if operations_run >= _MAX_OPERATIONS:
            break
    return {value: float(np.mean(bits)) for value, bits in errors.items()}
