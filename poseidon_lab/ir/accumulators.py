"""Sums that a loop carries, and their compensation by error-free transformations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.function import STRICT, Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.lowering import lower

# What r = a + b or r = a - b lost to rounding, by Knuth's two-sum.
TWO_SUM = {
    "add": template("(+ (- a (- r (- r a))) (- b (- r a)))"),
    "sub": template("(- (- a (- r (- r a))) (+ b (- r a)))"),
}


def _carried(instr: Instr) -> Sequence[Operand]:
    """The operands whose rounding error passes unchanged into the result."""
    if STRICT in instr.flags:
        return ()
    passing = {"phi": instr.args, "add": instr.args, "sub": instr.args[:1], "fma": instr.args[2:]}
    return passing.get(instr.op, instr.args[1:] if instr.op == "select" else ())


def _cycle(function: Function, phi: Value) -> set[Value]:
    """The values on the paths of sums that lead from `phi` back to it."""
    ahead: set[Value] = set()
    pending = [phi]
    while pending:
        value = pending.pop()
        users = [u.value for u in function.users[value] if value in _carried(u) and u.value not in ahead]
        ahead.update(users)
        pending += users
    cycle: set[Value] = set()
    pending = [phi] if phi in ahead else []
    while pending:
        cycle.add(value := pending.pop())
        sources = _carried(function.definition[value])
        pending += [arg for arg in sources if isinstance(arg, Value) and arg in ahead and arg not in cycle]
    return cycle


def accumulators(function: Function) -> Iterator[Value]:
    """The outermost phi of each running sum."""
    seen: set[Value] = set()
    for header in cfg.loops(function):
        for phi in function.block[header].phis:
            if phi.value.type.is_float and phi.value not in seen:
                cycle = _cycle(function, phi.value)
                seen |= cycle
                if any(function.definition[value].op not in ("phi", "select") for value in cycle):
                    yield phi.value


def compensate(function: Function, phi: Value) -> Function:
    """Carry beside the sum what its additions and products lose, and add that wherever it is read."""
    cycle = _cycle(function, phi) if phi in function.definition else set()
    builder, type_ = Builder.extending(function), phi.type
    zero, ordered = Const(0.0, type_), sorted(cycle, key=lambda value: value.id)
    error: dict[Operand, Value] = {value: builder.value(type_) for value in ordered}
    corrected: dict[Operand, Value] = {value: builder.value(type_) for value in ordered}
    defined: dict[Value, Operand] = {}
    builder.name(error.get(phi, zero), function.names.get(phi.id, "sum") + "_lost")
    waiting: list[Value] = []

    def product_error(factors: Sequence[Operand], product: Operand) -> Operand:
        return builder.operation("fma", *factors, builder.operation("neg", product))

    def add_up(instr: Instr) -> None:
        assert isinstance(instr, Operation)
        op, (a, b) = instr.op, instr.args[:2]
        products = {
            x: source.args
            for x in (a, b)
            if isinstance(x, Value)
            and (source := function.definition.get(x))
            and source.op == "mul"
            and source.is_free
        }
        if op == "fma":
            op, a, b = "add", instr.args[2], builder.operation("mul", a, b)
            products = {b: instr.args[:2]}
        builder.append(replace(instr, op=op, args=(a, b)))
        lost = lower(builder, TWO_SUM[op], {"a": a, "b": b, "r": instr.value}, type_)
        for term, sign in ((b, op), (a, "add")):
            if term in products:
                lost = builder.operation(sign, lost, product_error(products[term], term))
        for term in _carried(instr):
            lost = builder.operation("add", error[term], lost) if term in error else lost
        defined[error[instr.value]] = lost

    def read(value: Value) -> Operand:
        # Once the sum overflows its error is NaN, and the sum itself is the better answer.
        usable = builder.operation("lt", builder.operation("fabs", error[value]), Const(math.inf, type_))
        return builder.operation("select", usable, builder.operation("add", value, error[value]), value)

    def visit(instr: Instr) -> None:
        # Nothing can stand before a phi, so what one reads is corrected where it is defined.
        while waiting and instr.op != "phi":
            defined[corrected[waiting[-1]]] = read(waiting[-1])
            waiting.pop()
        carried = _carried(instr) if instr.result in cycle else ()
        reader = corrected.__getitem__ if instr.op == "phi" else read
        instr = instr.with_args(
            reader(a) if isinstance(a, Value) and a in cycle and a not in carried else a for a in instr.args
        )
        if instr.result not in cycle:
            return builder.append(instr)
        if instr.op in ("phi", "select"):
            errors = (a if a.type is not type_ else error.get(a, zero) for a in instr.args)
            builder.append(instr)
            builder.append(replace(instr, args=tuple(errors), result=error[instr.value]))
        else:
            add_up(instr)
        waiting.append(instr.value)

    builder.copy(function, visit)
    return passes.tidy(passes.replace_values(builder.finish(function.name, function.results), defined))
