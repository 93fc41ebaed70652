"""Runs a function in any of the real arithmetics, by translating it to Python once.

The generated text holds only numbered variables: nothing of the user's reaches it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import WRAPS, Const, Function, Instr, Operand
from poseidon_lab.ir.instructions import (
    Alloca,
    Branch,
    Call,
    Cast,
    Check,
    Jump,
    Phi,
    Return,
    Store,
    Table,
    Tick,
)
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, OPERATORS
from poseidon_lab.ir.routines import Routine
from poseidon_lab.ir.types import I64
from poseidon_lab.progress import pulse
from poseidon_lab.reference.arithmetic import UNDEFINED, Balls, Invalid

# So many instructions take a few hundredths of a second.
_BETWEEN_PULSES = 2**15


class TooLong(Exception):
    """Over the reals, a loop takes more steps than were allowed."""


class Interpreter:
    def __init__(self, function: Function, arithmetic: Balls) -> None:
        self.arithmetic = arithmetic
        self._constants: dict[Expr, int] = {}
        self._by_precision: dict[int, list[Any]] = {}
        self._executed = [0]
        self._namespace: dict[str, Any] = {f"op_{name}": run for name, run in arithmetic.functions.items()}
        self._namespace |= {
            "UNDEFINED": UNDEFINED,
            "Invalid": Invalid,
            "TooLong": TooLong,
            "executed": self._executed,
            "pulse": pulse,
        }
        params = [self._operand(value) for param in function.params for value in (param.value, *param.shape)]
        lines = [
            f"def run(k, steps, {', '.join(params)}):",
            f" at = {function.blocks[0].label}",
            f" due = executed[0] + {_BETWEEN_PULSES}",
            " while True:",
            "  if executed[0] > due:",
            "   pulse()",
            f"   due = executed[0] + {_BETWEEN_PULSES}",
        ]
        for block in function.blocks:
            lines += [f"  if at == {block.label}:", f"   executed[0] += {len(block.instrs)}"]
            for instr in block.instrs:
                lines += [f"   {line}" for line in self._statement(function, block.label, instr)]
        exec("\n".join(lines), self._namespace)
        self._run: Callable[..., tuple[Any, ...]] = self._namespace["run"]

    @property
    def executed(self) -> int:
        """How many instructions have run so far."""
        return self._executed[0]

    def __call__(self, bits: int, steps: int, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """The return values. Call it within `arithmetic.precision(bits)`; arrays are flat lists."""
        if bits not in self._by_precision:
            self._by_precision[bits] = [self.arithmetic.constant(expr) for expr in self._constants]
        return self._run(self._by_precision[bits], steps, *arguments)

    def _call(self, routine: Routine, *arguments: Any) -> int:
        status, work = routine.run_exactly(self.arithmetic, arguments)
        self._executed[0] += work
        return status

    def _operand(self, operand: Operand) -> str:
        if not isinstance(operand, Const):
            return f"v{operand.id}"
        if not operand.type.is_float:
            return f"({operand.value!r})"
        return f"k[{self._constants.setdefault(operand.meaning, len(self._constants))}]"

    def _statement(self, function: Function, label: int, instr: Instr) -> list[str]:
        args = [self._operand(arg) for arg in instr.args]

        def edge(target: int) -> str:
            copies = function.block[target].edge_copies(label)
            left, right = (["at"], [str(target)])
            left += [self._operand(phi) for phi, _ in copies]
            right += [self._operand(source) for _, source in copies]
            return f"{', '.join(left)} = {', '.join(right)}"

        match instr:
            case Phi():
                return []
            case Jump():
                return [edge(instr.target)]
            case Branch():
                return [f"if {args[0]}: {edge(instr.if_true)}", f"else: {edge(instr.if_false)}"]
            case Return():
                return [f"return ({''.join(arg + ', ' for arg in args)})"]
            case Check():
                return [f"if not {args[0]}: raise Invalid"]
            case Tick():
                return [f"steps -= {args[0]}", "if steps < 0: raise TooLong"]
            case Store():
                return [f"{args[0]}[{args[1]}] = {args[2]}"]
        return [f"{self._operand(instr.value)} = {self._expression(instr, args)}"]

    def _expression(self, instr: Instr, args: Sequence[str]) -> str:
        op, on_reals = instr.op, bool(args) and instr.args[0].type.is_float
        if op in ("add", "sub", "mul") and self.arithmetic.native_operators:
            return f"{args[0]} {OPERATORS[op].symbol} {args[1]}"
        if op in ("eq", "ne") and on_reals and args[0] == args[1]:  # a test for NaN
            return f"{args[0]} {'is' if op == 'ne' else 'is not'} UNDEFINED"
        if op in OPERATORS or (op in COMPARISONS and on_reals):
            return f"op_{op}({', '.join(args)})"
        match op:
            case "and" | "or":
                return f"{args[0]} {op} {args[1]}"
            case "not":
                return f"not {args[0]}"
            case "select":
                return f"{args[1]} if {args[0]} else {args[2]}"
            case "load":
                return f"{args[0]}[{args[1]}]"
        match instr:
            case Call():
                run = functools.partial(self._call, instr.routine)
                self._namespace[name := f"product{instr.value.id}"] = run
                return f"{name}({', '.join(args)})"
            case Alloca():
                return f"[{self._operand(Const(0, instr.element_type))}] * {instr.count}"
            case Table():
                type_, values = instr.element_type, instr.values
                name = f"table{instr.value.id}"
                self._namespace[name] = (
                    [self.arithmetic.number(v) for v in values] if type_.is_float else values
                )
                return name
            case Cast() if on_reals:
                return f"op_integer({args[0]})" if instr.value.type is I64 else args[0]
            case Cast():
                whole = args[0] if instr.args[0].type is I64 else f"1 if {args[0]} else 0"
                return whole if instr.value.type is I64 else f"op_number({whole})"
        text = f"{args[0]} {(INTEGER_OPS | COMPARISONS)[op]} {args[1]}"
        if WRAPS in instr.flags:
            return f"({text} + {2**63} & {2**64 - 1}) - {2**63}"
        return text
