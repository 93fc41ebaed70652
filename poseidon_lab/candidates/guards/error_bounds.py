"""Emits code that bounds the rounding error of values while the kernel computes them.

This is a running error analysis (Higham, "Accuracy and Stability of Numerical Algorithms", 2002, section 3.3). The
bound of a result is that of its own rounding, plus each operand's bound times the size of the partial derivative. It
is of first order, except for products. A bound is kept in its value's format, as a multiple of that format's unit
roundoff, so that it underflows no sooner than the value does.
"""

from collections.abc import Iterable
from dataclasses import replace

from poseidon_lab.candidates.guards.decisions import is_decision, stores_into
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr, call, num, partial_derivative, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Call, Cast, Instr, Load, Operation, Phi, Select, Store, Table
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, PTR, Type
from poseidon_lab.ir.values import Const, Operand, Value

# The result of one of these is exact if it is subnormal, so it loses nothing to underflow.
_NEVER_UNDERFLOWING = ("add", "sub")
_EXTREMES = ("fmin", "fmax")


def unit_roundoff(type_: Type) -> float:
    """Return the greatest relative error of rounding a normal number to the format."""
    return 2.0**-type_.format.precision


def sources_of(function: Function, operands: Iterable[Operand]) -> set[Value] | None:
    """Return the computed floats and local arrays that the operands stem from, or None if one can have no bound.

    There is no bound on what a rounding such as `floor` makes of a computed value, nor on what comes from a routine
    or from an argument's array that the kernel writes.
    """
    sources: set[Value] = set()
    pending = list(operands)
    while pending:
        value = pending.pop()
        if isinstance(value, Const) or value in sources or not (value.type.is_float or value.type is PTR):
            continue
        instr = function.definition.get(value)
        if not _can_be_bounded(value, instr, function):
            return None
        if instr and not isinstance(instr, Table):
            sources.add(value)
            pending += instr.args
            pending += [store.stored for store in stores_into(value, function)]
    return sources


def _can_be_bounded(value: Value, instr: Instr | None, function: Function) -> bool:
    match instr:
        case None:
            return all(buffer.value != value for buffer in function.buffers)
        case Alloca():
            return not any(isinstance(user, Call) for user in function.users[value])
        case Operation() if is_decision(instr, function):
            return not any(function.definition_of(arg) for arg in instr.args)
    return isinstance(instr, Operation | Cast | Select | Phi | Load | Table)


class ErrorBounds:
    """Emits the bounds of the `sources`, among the instructions of a function that is being copied.

    A phi may read a bound that is emitted only further on, so the copy is complete only once the caller has applied
    `replacements` to it.
    """

    def __init__(self, builder: Builder, function: Function, sources: set[Value]) -> None:
        self.replacements: dict[Value, Operand] = {}
        self._builder = builder
        self._function = function
        self._sources = sources
        # A value that has no entry here is exact. An array's entry is the array of its elements' bounds.
        self._bounds: dict[Operand, Operand] = {}
        # These stand for the bounds that phis read.
        self._promised: dict[Operand, Value] = {}
        for block in function.blocks:
            for phi in block.phis:
                if phi.value in sources:
                    self._promised |= {arg: builder.value(arg.type) for arg in phi.args if arg in sources}

    def of(self, operand: Operand) -> Operand | None:
        """Return the bound of an operand, or None if it is exact."""
        if isinstance(operand, Const):
            is_rounded = operand.type.is_float and operand.exact is not None
            return Const(abs(operand.value), operand.type) if is_rounded else None
        return self._bounds.get(operand)

    def after(self, instr: Instr) -> None:
        """Call this behind each instruction. It emits the bound of the result, or of the element that is stored."""
        if isinstance(instr, Store) and instr.pointer in self._bounds:
            self._builder.store(self._bounds[instr.pointer], instr.index, self._or_zero(instr.stored))
        if instr.result not in self._sources:
            return
        if bound := self._emit_bound(instr):
            self._bounds[instr.value] = bound
        if instr.value in self._promised:
            self.replacements[self._promised[instr.value]] = self._or_zero(instr.value)

    def _or_zero(self, operand: Operand) -> Operand:
        return self.of(operand) or Const(0.0, operand.type)

    def _emit_bound(self, instr: Instr) -> Operand | None:
        """Emit the bound of an instruction's result, and return it. It is None if the result is exact."""
        builder = self._builder
        result = instr.value
        match instr:
            case Phi():
                incoming = [self._promised.get(operand) or self._or_zero(operand) for operand in instr.args]
                return builder.phi(dict(zip(instr.sources, incoming)))
            case Alloca() if instr.element_type.is_float:
                bounds = replace(instr, result=builder.value(PTR))
                builder.append(bounds)
                return bounds.value
            case Load() if instr.pointer in self._bounds:
                return builder.load(result.type, self._bounds[instr.pointer], instr.index)
            case Select():
                arms = [self._or_zero(arm) for arm in (instr.if_true, instr.if_false)]
                if self._selects_an_extreme(instr):
                    return builder.operation("add", *arms)
                return builder.operation("select", instr.condition, *arms)
            case Cast() if instr.operand.type is not BOOL:
                return self._emit_bound_of_cast(instr)
            case Operation():
                return self._emit_bound_of_operation(instr)
        return None

    def _selects_an_extreme(self, select: Select) -> bool:
        """Whether it chooses between the two values that it compares, so that either's error may come out."""
        test = self._function.definition_of(select.condition)
        return test is not None and set(test.args) == {select.if_true, select.if_false}

    def _emit_bound_of_cast(self, cast: Cast) -> Operand | None:
        builder = self._builder
        old = cast.operand.type
        new = cast.value.type
        inherited = self.of(cast.operand)
        if inherited:
            in_new_units = Const(unit_roundoff(old) / unit_roundoff(new), old)
            inherited = builder.cast(builder.operation("mul", inherited, in_new_units), new)
        if old.is_float and old.format.precision <= new.format.precision:
            return inherited
        own = lower(builder, self._own_error(cast), {"r": cast.value}, new)
        return builder.operation("add", own, inherited) if inherited else own

    def _own_error(self, instr: Instr) -> Expr:
        """Return the bound of the instruction's own rounding, over its result `r`."""
        format_ = instr.value.type.format
        error = call("fabs", var("r"))
        if instr.op in _NEVER_UNDERFLOWING:
            return error
        return error + format_.smallest_normal

    def _emit_bound_of_operation(self, instr: Operation) -> Operand | None:
        names = "abc"[: len(instr.args)]
        bindings: dict[str, Operand] = {"r": instr.value, **dict(zip(names, instr.args))}
        terms = [] if OPERATORS[instr.op].is_exact else [self._own_error(instr)]
        for index, (name, operand) in enumerate(zip(names, instr.args)):
            if bound := self.of(operand):
                bindings[f"error of {name}"] = bound
                terms.append(_passed_on(instr.op, index, names))
        if instr.op in ("mul", "fma") and bindings.keys() >= {"error of a", "error of b"}:
            # If both factors have cancelled to nothing, this term is all that is left.
            terms.append(var("error of a") * unit_roundoff(instr.value.type) * var("error of b"))
        if not terms:
            return None
        return lower(self._builder, sum(terms[1:], terms[0]), bindings, instr.value.type)


def _passed_on(op: str, index: int, names: str) -> Expr:
    """Return the bound of what one operand's error does to the result `r` of an operation on the `names`."""
    error = var(f"error of {names[index]}")
    slope = partial_derivative(op, index, map(var, names), var("r"))
    if op in (*_EXTREMES, "fabs") or slope in (num(1), num(-1)):
        return error
    return call("fabs", slope) * error
