"""What the definitions on complex numbers may ask about a part while the kernel is made."""

from typing import Any

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.library.complex_functions import parts
from poseidon_lab.frontends.partial.library.table import primitive
from poseidon_lab.ir.values import Const


@primitive(f"{parts.__name__}.constant", always=True)
def constant(context: PassContext, part: Any) -> float | None:
    operand = numbers.as_scalar(context, part).operand
    # A constant such as pi stands for another real number than its float.
    if isinstance(operand, Const) and operand.exact is None:
        return float(operand.value)
    return None


@primitive(f"{parts.__name__}.is_idle_zero", always=True)
def is_idle_zero(context: PassContext, part: Any) -> bool:
    if context.decisions.keeps_zero_parts or constant(context, part) != 0:
        return False
    context.has_dropped_zero_parts = True
    return True
