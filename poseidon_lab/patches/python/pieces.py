"""A placed splice on its way into a draft: its old code as a function, its guards, and the style of its new code."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poseidon_lab.ir.expr import Expr, var, walk
from poseidon_lab.ir.types import BOOL, F32, F64
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.placing import Operand, Site
from poseidon_lab.patches.python.printing import Binding, Dialect, Printer, Text
from poseidon_lab.patches.python.text import Edit, indented
from poseidon_lab.patches.python.trial import FLOAT, Trial

_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}


@dataclass(frozen=True)
class Style:
    """How a draft's new code is written."""

    # Whether plain arithmetic, which takes both numbers and arrays, is written for arrays.
    prefers_arrays: bool = False
    # Whether an fma is computed as one. Otherwise it is a product and a sum.
    fuses: bool = True
    # Whether the code must give the choice's very bits. It then gets NumPy's scalars, and a `math` that never raises.
    is_exact: bool = False


class Piece:
    """What both ways to write a site need to know of it."""

    def __init__(self, draft: Draft, site: Site, style: Style) -> None:
        self.draft = draft
        self.site = site
        self.style = style
        self.source = draft.subject.source
        self.parameters = [operand.name for operand in site.operands]

    @cached_property
    def as_written(self) -> list[str]:
        """The body of a function of the operands that has the dead statements and the old expression."""
        source = self.source
        renames = [
            Edit(source.span(node), [operand.name])
            for operand in self.site.operands
            for node in operand.nodes
            if not isinstance(node, ast.Name)
        ]
        lines = [source.edited(source.span(each), renames) + source.after(each) for each in self.site.dead]
        node = self.site.node
        if isinstance(node, ast.AugAssign):
            target = source.edited(source.span(node.target), renames)
            value = source.edited(source.span(node.value), renames)
            if not isinstance(node.value, ast.Name | ast.Constant | ast.Call | ast.Subscript | ast.Attribute):
                value = f"({value})"
            return [*lines, f"return {target} {_SYMBOLS[type(node.op)]} {value}"]
        text = source.edited(source.span(node), renames)
        # An expression of several lines may have had the parentheses of a call round it.
        return [*lines, f"return {text}" if node.lineno == node.end_lineno else f"return ({text})"]

    @cached_property
    def trial(self) -> Trial:
        return Trial(self.defined(self.as_written), [_fixed_value(operand) for operand in self.site.operands])

    @cached_property
    def dialect(self) -> Dialect:
        if self.style.is_exact:
            return Dialect.EXACT
        splice = self.site.splice
        has_binary32 = any(node.type is F32 for node in walk(splice.expr, *splice.conditions))
        if has_binary32 or self.trial.result_type(FLOAT) is np.float64:
            return Dialect.NUMPY
        return Dialect.NUMPY if self.style.prefers_arrays and self.trial.takes_arrays() else Dialect.MATH

    def defined(self, body: Sequence[str]) -> Callable[..., Any]:
        """Return a function of the operands that has this body."""
        namespace = self.draft.namespace()
        exec("\n".join([f"def tried({', '.join(self.parameters)}):", *indented(body)]), namespace)
        function: Callable[..., Any] = namespace["tried"]
        return function

    def printer(
        self, roots: Sequence[Expr], texts: Sequence[Text], hidden: set[str], *, inline: bool
    ) -> Printer:
        """Return a printer that spells the operands as `texts` has them."""
        known: dict[Expr, Text] = {}
        for operand, text in zip(self.site.operands, texts):
            expr = operand.expr
            # A helper for arrays gets each operand as floats.
            is_truth = expr.type is BOOL and self.dialect is Dialect.NUMPY and not inline
            shown = Text(f"{text.text} != 0", Binding.COMPARISON) if is_truth else text
            known |= dict.fromkeys([*operand.leaves, var(operand.name, F64)], shown)
            # A number that the user has named keeps its name. A whole number may be there by chance.
            if expr.op == "num" and expr.value.denominator != 1 and expr.type is F64:
                known[expr] = text
        hints = None if inline else self.site.hints
        return Printer(self.draft.names, self.dialect, roots, known, hidden, hints)


def _fixed_value(operand: Operand) -> float | None:
    if not operand.is_fixed:
        return None
    return float(operand.expr.value) if operand.expr.op == "num" else 0.0
