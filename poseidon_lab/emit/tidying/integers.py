"""Simplifies integer arithmetic, and moves the simplest operations to where they are read."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

from poseidon_lab.emit.tidying.helpers import Calls, Helper, extracted
from poseidon_lab.emit.variables import IN_PLACE
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Comparison, Instr, IntegerOperation, Logic, Phi
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import Const, Operand, Value, integer

# A sum of values, each with its factor. The key None stands for the number 1.
Linear: TypeAlias = Mapping[Value | None, int]

_TOP_BIT = -(2**63)
_LINEAR_OPS = ("iadd", "isub", "imul")
_NEUTRAL = {"iadd": integer(0), "isub": integer(0), "imul": integer(1), "idiv": integer(1), "ior": integer(0)}


def linear(operand: Operand, function: Function) -> Linear:
    """Return an integer as a sum. Values that have a name, and operations that may wrap, are not looked into."""
    if isinstance(operand, Const):
        return combined((int(operand.value), {None: 1}))
    instr = function.definition_of(operand)
    if not instr or instr.op not in _LINEAR_OPS or instr.flags or operand.id in function.names:
        return {operand: 1}
    return linear_of(instr, function)


def linear_of(instr: Instr, function: Function) -> Linear:
    """Return the result of an addition, a subtraction or a product as a sum."""
    left, right = (linear(arg, function) for arg in instr.args)
    if instr.op != "imul":
        return combined((1, left), (1 if instr.op == "iadd" else -1, right))
    for factor, other in ((left, right), (right, left)):
        if factor.keys() <= {None}:
            return combined((factor.get(None, 0), other))
    return {instr.value: 1}


def combined(*terms: tuple[int, Linear]) -> Linear:
    """Add up sums, each times a factor."""
    total: Counter[Value | None] = Counter()
    for factor, term in terms:
        for value, own_factor in term.items():
            total[value] += factor * own_factor
    return {value: factor for value, factor in total.items() if factor}


def emit_linear(builder: Builder, terms: Linear) -> Operand:
    """Emit a sum, with the terms that are added first and the constant last."""
    total: Operand | None = None
    for value, factor in sorted(terms.items(), key=lambda term: (term[0] is None, term[1] < 0)):
        if value is None and total is None:
            return integer(factor)
        term: Operand = integer(abs(factor))
        if value is not None:
            term = value if abs(factor) == 1 else builder.operation("imul", term, value)
        if total is None and factor > 0:
            total = term
        else:
            total = builder.operation("iadd" if factor > 0 else "isub", total or integer(0), term)
    return total or integer(0)


def without_neutral_operations(function: Function) -> Function:
    """Replace x + 0, x * 1 and their kin by x, and share equal integer operations within each block."""
    same: dict[Value, Operand] = {}
    for block in function.blocks:
        computed: dict[object, Value] = {}
        for instr in block.instrs:
            if not isinstance(instr, IntegerOperation):
                continue
            left, right = passes.replaced_args(instr, same)
            first = computed.setdefault((instr.op, left, right, instr.flags), instr.value)
            if right == _NEUTRAL.get(instr.op):
                same[instr.value] = left
            elif left == _NEUTRAL.get(instr.op) and instr.op in ("iadd", "imul"):
                same[instr.value] = right
            elif first != instr.value:
                same[instr.value] = first
    return passes.replace_values(function, same)


def with_constants_last(function: Function) -> Function:
    """Write 1 + i as i + 1."""

    def change(instr: Instr) -> list[Instr]:
        is_reversed = instr.op == "iadd" and isinstance(instr.args[0], Const)
        return [instr.with_args(instr.args[::-1]) if is_reversed else instr]

    return function.map_instructions(change)


def as_unsigned_test(left: Operand, right: Operand, function: Function) -> tuple[Operand, Const] | None:
    """Return x and a limit from 0 up, if these are the sides of a comparison of the two as unsigned integers.

    The IR has only signed comparisons, so it flips the top bit of both sides for that.
    """
    flipped = function.definition_of(left)
    if not flipped or flipped.op != "ixor" or flipped.args[1] != integer(_TOP_BIT):
        return None
    if not isinstance(right, Const) or right.value >= 0:
        return None
    return flipped.args[0], integer(int(right.value) - _TOP_BIT)


def with_signed_comparisons(function: Function) -> Function:
    """Write an unsigned x < 4 as x >= 0 and x < 4, and an unsigned x > 4 as x < 0 or x > 4."""
    builder = Builder.extending(function)

    def change(instr: Instr) -> list[Instr]:
        if not isinstance(instr, Comparison) or instr.op in ("eq", "ne") or IN_PLACE in instr.flags:
            return [instr]
        if not (sides := as_unsigned_test(instr.left, instr.right, function)):
            return [instr]
        is_below = instr.op in ("lt", "le")
        sign = replace(
            instr, op="ge" if is_below else "lt", args=(sides[0], integer(0)), result=builder.value(BOOL)
        )
        size = replace(instr, args=sides, result=builder.value(BOOL))
        return [sign, size, Logic("and" if is_below else "or", (sign.value, size.value), instr.result)]

    return passes.remove_dead_code(function.map_instructions(change))


def with_small_operations_at_uses(function: Function) -> Function:
    """Compute each `i + 1`, `-x`, `x > 0` and part of an index just before it is read, so that it needs no variable."""
    builder = Builder.extending(function)
    moved = {value: instr for value, instr in function.definition.items() if _may_move(instr, function)}

    def copied(operand: Operand) -> Operand:
        if not isinstance(operand, Value) or operand not in moved:
            return operand
        instr = moved[operand]
        copy = replace(instr, args=tuple(map(copied, instr.args)), result=builder.value(operand.type))
        builder.append(copy)
        return copy.value

    def visit(instr: Instr) -> None:
        # A phi goes on reading the old instruction, which is dead if no phi does.
        keeps_operands = isinstance(instr, Phi) or (
            instr.result in moved and not _feeds_a_phi(instr, function)
        )
        builder.append(instr if keeps_operands else instr.with_args(map(copied, instr.args)))

    builder.copy(function, visit)
    return passes.remove_dead_code(builder.finish(function.name, function.results))


def _feeds_a_phi(instr: Instr, function: Function) -> bool:
    return any(isinstance(user, Phi) for user in function.users[instr.value])


def _may_move(instr: Instr, function: Function) -> bool:
    """Tell whether an instruction is so small that it reads best where it is used, however often that is."""
    names = function.names
    users = function.users[instr.value]
    if isinstance(instr, Comparison):
        is_for_branches = all(isinstance(user, Branch) for user in users) and instr.value.id not in names
        return is_for_branches and all(_has_variable(arg, function) for arg in instr.args)
    if instr.op not in ("neg", "ior", *_LINEAR_OPS):
        return False
    is_offset = instr.op in ("iadd", "isub", "ior") and isinstance(instr.args[1], Const)
    operand = instr.args[0]
    if instr.value.id in names:
        # Clang gives the `i + 1` of an unrolled loop the name `i` as well.
        is_namesake = isinstance(operand, Value) and names.get(operand.id) == names[instr.value.id]
        is_counted_from = isinstance(function.definition_of(operand), Phi)
        return is_offset and is_namesake and is_counted_from and not _feeds_a_phi(instr, function)
    if len(users) == 1:
        return True
    is_small = instr.op == "neg" or is_offset
    return is_small and _has_variable(operand, function) and not _feeds_a_phi(instr, function)


def _has_variable(operand: Operand, function: Function) -> bool:
    """Tell whether an operand is printed as one word, whatever reads it."""
    source = function.definition_of(operand)
    if source is None or isinstance(source, Phi) or source.value.id in function.names:
        return True
    return len(function.users[source.value]) > 1 and source.op not in ("neg", "ior", *_LINEAR_OPS)


def narrowing_helpers(function: Function) -> Calls:
    """Return a call for each integer that is cut to 32 bits, as C's `int` and `unsigned` are in the IR."""
    calls: Calls = {}

    def operand_of(operand: Operand, op: str, constant: int) -> Operand | None:
        instr = function.definition_of(operand)
        is_match = instr and instr.op == op and instr.args[1] == integer(constant)
        return instr.args[0] if instr and is_match else None

    for value in function.definition:
        masked = operand_of(value, "isub", 2**31)
        shifted = masked and operand_of(masked, "iand", 2**32 - 1)
        if wide := shifted and operand_of(shifted, "iadd", 2**31):
            code = extracted(function, value, {"n": wide}, "to_int32")
            calls[value] = (
                Helper(code, "Wrap n around as a signed integer of 32 bits does.", "number"),
                [wide],
            )
        elif wide := operand_of(value, "iand", 2**32 - 1):
            code = extracted(function, value, {"n": wide}, "to_uint32")
            calls[value] = Helper(code, "Return the lowest 32 bits of n.", "number"), [wide]
    return {value: call for value, call in calls.items() if isinstance(call[1][0], Value)}
