"""Names the values that need a variable and that the user did not name, after what they are or what they are for."""

from collections import Counter
from dataclasses import replace

from poseidon_lab.emit.tidying.helpers import HelperCall, Outlined
from poseidon_lab.emit.tidying.widths import short_enough
from poseidon_lab.emit.variables import IS_FINITE, inlined_values
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    GUARD,
    RESTARTS,
    USUALLY_TRUE,
    Alloca,
    Cast,
    Comparison,
    Instr,
    Load,
    Operation,
    Phi,
    Store,
    Table,
)
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, F32, I64
from poseidon_lab.ir.values import Const, Operand, Value

_BY_OPERATOR = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "div": "quotient",
    "fma": "sum",
    "neg": "negated",
    "sqrt": "root",
    "fabs": "magnitude",
    "fmax": "larger",
    "fmin": "smaller",
    "pow": "raised",
    "pow2": "scale",
    "logb": "exponent",
    "copysign": "with_sign",
    "select": "chosen",
    "imod": "leftover",
    **dict.fromkeys(["rint", "round", "floor", "ceil", "trunc"], "whole"),
}
# These are numbered even where there is only one, since a language has the bare word.
_ALWAYS_NUMBERED = ("sum",)
# A name that is made from an operand's name stays shorter than this.
_LONGEST_NAME = 24


def with_names(outlined: Outlined) -> Outlined:
    """Return the function with a name for each value that is not printed within an expression."""
    return Outlined(replace(outlined.function, names=_Namer(outlined.function).names()))


def _recomputed(function: Function) -> dict[Value, str]:
    """Return the user's name for each value that is computed by the same formula as one that has that name."""
    # Each value stands for the first one with the same formula.
    first: dict[Operand, Value] = {}
    by_formula: dict[object, Value] = {}
    names: dict[Value, str] = {}
    for value, instr in function.definition.items():
        if isinstance(instr, Operation) and not isinstance(instr, HelperCall):
            operands = tuple(first.get(operand, operand) for operand in instr.args)
            formula = instr.op, frozenset(operands) if instr.op in ("add", "mul") else operands
            first[value] = by_formula.setdefault(formula, value)
            if value.id in function.names:
                names.setdefault(first[value], function.names[value.id])
    return {value: names[first[value]] for value in function.definition if first.get(value) in names}


class _Namer:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._inlined = short_enough(function, inlined_values(function))
        self._names = dict(function.names)
        self._headers = cfg.loops(function)
        self._own_names = set(function.names.values())
        # A made-up name stands here as its stem and a number, until it is known whether the stem needs numbers.
        self._counts: Counter[str] = Counter()

    def names(self) -> dict[int, str]:
        function = self._function
        for value, instr in function.definition.items():
            if isinstance(instr, Phi) and (name := self._common_name(instr)):
                self._give(value, name)
        for position, result in enumerate(function.returned, 1):
            self._give(
                result, self._distinct("result" if len(function.returned) == 1 else f"result_{position}")
            )
        for value, instr in function.definition.items():
            if isinstance(instr, Phi) and value.id in self._names:
                self._hand_on(instr, self._names[value.id])
        for value, name in _recomputed(function).items():
            self._give(value, name)
        for value, instr in function.definition.items():
            if isinstance(instr, Phi) and self._needs_name(value) and (name := self._after_use(instr)):
                self._give(value, name if name == "i" else self._distinct(name))
        for value, instr in function.definition.items():
            if self._needs_name(value):
                self._give(value, self._name_for(instr))
        return {number: self._spelled(name) for number, name in self._names.items()}

    def _needs_name(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and operand not in self._inlined and operand.id not in self._names

    def _give(self, operand: Operand, name: str) -> None:
        """Name a value, and with it the values that phis join it with, so that they can share a variable."""
        pending = [operand]
        while pending:
            value = pending.pop()
            if isinstance(value, Value) and self._needs_name(value):
                self._names[value.id] = name
                instr = self._function.definition[value]
                pending += instr.args if isinstance(instr, Phi) else ()
                pending += [user.value for user in self._function.users[value] if isinstance(user, Phi)]

    def _hand_on(self, phi: Phi, name: str) -> None:
        for operand in phi.args:
            self._give(operand, name)

    def _common_name(self, phi: Phi) -> str | None:
        """Return the name that all of a phi's operands with a name have, unless one is an argument."""
        values = [operand for operand in phi.args if isinstance(operand, Value)]
        names = {self._names.get(value.id) for value in values}
        if len(names) != 1 or any(value not in self._function.definition for value in values):
            return None
        return names.pop()

    def _distinct(self, name: str) -> str:
        """Return a name that says the same, but is none of the user's."""
        return f"{name}_value" if name in self._own_names else name

    def _numbered(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}#{self._counts[stem]}"

    def _spelled(self, name: str) -> str:
        """Return a name as it is printed. A stem that was used only once needs no number."""
        stem, mark, number = name.rpartition("#")
        if not mark or stem not in self._counts:
            return name
        is_unique = self._counts[stem] == 1 and stem not in (*_ALWAYS_NUMBERED, *self._own_names)
        return stem if is_unique else stem + number

    def _name_of(self, operand: Operand) -> str | None:
        """Return an operand's name if another name can be made from it."""
        name = self._names.get(operand.id) if isinstance(operand, Value) else None
        return name if name and "#" not in name and len(name) < _LONGEST_NAME else None

    def _name_for(self, instr: Instr) -> str:
        if name := self._after_operand(instr) or self._after_use(instr):
            # Counters of different loops can all be called i. One inside another gets the next free letter.
            return name if name == "i" else self._distinct(name)
        return self._numbered(self._kind(instr))

    def _after_operand(self, instr: Instr) -> str | None:
        """Return a name such as x_i, n_real or x_squared."""
        name = self._name_of(instr.args[0]) if instr.args else None
        if name is None:
            return None
        if isinstance(instr, Load):
            is_fixed = isinstance(instr.index, Const) and instr.index.value >= 0
            index = (
                instr.index.value
                if isinstance(instr.index, Const) and is_fixed
                else self._name_of(instr.index)
            )
            return f"{name}_{'element' if index in (None, 'index') else index}"
        if isinstance(instr, Cast) and instr.value.type is I64:
            return f"{name}_int"
        if isinstance(instr, Cast):
            return f"{name}_{'real' if instr.operand.type is I64 else 'f32' if instr.value.type is F32 else 'f64'}"
        if instr.op == "mul" and instr.args[0] == instr.args[1]:
            return f"{name}_squared"
        if instr.op in ("fabs", "sqrt", "exp", "log", "sin", "cos"):
            return f"{instr.op.removeprefix('f')}_{name}"
        return None

    def _after_use(self, instr: Instr) -> str | None:
        """Return a name that says what reads the value, such as index or in_range."""
        function = self._function
        value = instr.value
        for user in function.users[value]:
            if user.flags & {USUALLY_TRUE, RESTARTS}:
                return "in_range"
            if isinstance(user, Load | Store) and user.index == value:
                return "index"
            if isinstance(user, Store) and user.stored == value and (array := self._name_of(user.pointer)):
                return f"{array}_element"
            if isinstance(user, Alloca):
                return "length"
            if (
                value.type is I64
                and isinstance(user, Comparison)
                and function.home[user.value] in self._headers
            ):
                return "i" if isinstance(instr, Phi) and function.home[value] in self._headers else "count"
        return None

    def _kind(self, instr: Instr) -> str:
        """Return a word for what an instruction gives."""
        if isinstance(instr, HelperCall):
            return instr.helper.result_name
        if isinstance(instr, Alloca | Table):
            return "scratch" if isinstance(instr, Alloca) else "table"
        if instr.value.type is BOOL:
            return (
                "is_finite"
                if IS_FINITE in instr.flags
                else "in_range"
                if GUARD in instr.flags
                else "condition"
            )
        if isinstance(instr, Load):
            return "element"
        if instr.value.type is I64:
            return _BY_OPERATOR.get(instr.op, "number")
        if isinstance(instr, Cast) and (converted := self._function.definition_of(instr.operand)):
            return self._kind(converted) if converted.value.type.is_float else "real"
        if self._is_whole(instr.value):
            return "whole"
        if self._is_reduction(instr):
            return "reduced"
        if instr.op in ("add", "sub") and any(map(self._is_error, instr.args)):
            terms = [arg for arg in instr.args if isinstance(arg, Value) and not self._is_error(arg)]
            is_corrected = any(map(self._is_rounded, [instr.value, *terms]))
            return "sum" if terms and is_corrected else "error"
        if instr.op == "mul" and instr.args[0] == instr.args[1]:
            return "square"
        if instr.op == "div" and instr.args[0] == Const(1.0, instr.value.type):
            return "reciprocal"
        return _BY_OPERATOR.get(instr.op) or (f"{instr.op}_value" if instr.op in OPERATORS else "value")

    def _is_whole(self, operand: Operand) -> bool:
        """Tell whether a number is rounded to a whole one: by `rint`, or by adding and subtracting a large constant."""
        instr = self._function.definition_of(operand)
        if not instr or instr.op != "sub" or not isinstance(instr.args[1], Const):
            return bool(instr and instr.op == "rint")
        shifted = self._function.definition_of(instr.args[0])
        is_large = instr.args[1].value >= 2.0 ** (operand.type.format.precision - 1)
        return bool(is_large and shifted and instr.args[1] in shifted.args)

    def _is_reduction(self, instr: Instr) -> bool:
        """Tell whether the instruction takes a whole multiple of a constant off a number."""
        if instr.op != "fma" or not isinstance(instr.args[1], Const) or not isinstance(instr.args[2], Value):
            return False
        multiple = self._function.definition_of(instr.args[0])
        # A cosine is reduced by an odd number of quarter turns, which is a whole number of half turns less a half.
        is_offset = multiple and multiple.op == "sub" and self._is_whole(multiple.args[0])
        return bool(is_offset) or self._is_whole(instr.args[0])

    def _is_error(self, operand: Operand) -> bool:
        """Tell whether an operand is a rounding error, or a sum of which one is a term."""
        instr = self._function.definition_of(operand)
        if isinstance(instr, HelperCall):
            return instr.helper.result_name == "error"
        if operand in self._inlined:
            return instr is not None and instr.op in ("add", "sub") and any(map(self._is_error, instr.args))
        return isinstance(operand, Value) and self._names.get(operand.id, "").startswith("error#")

    def _is_rounded(self, value: Value) -> bool:
        """Tell whether a helper computes what the value lost to rounding."""
        return any(
            isinstance(user, HelperCall) and user.args[-1] == value for user in self._function.users[value]
        )
