"""Expressions as people read them."""

import pytest

from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.types import BF16, F16, F32, F64


@pytest.mark.parametrize(
    ("type_", "text"), [(F64, "0.1"), (F32, "0.1"), (F16, "0.099975586"), (BF16, "0.100097656")]
)
def test_a_number_is_shown_as_rounded_to_the_format(type_, text):
    assert to_infix(template("(* x 1/10)"), type_) == f"x * {text}"
