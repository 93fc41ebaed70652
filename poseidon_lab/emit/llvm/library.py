"""The LLVM code for the library's functions: the full-range routines, and calls of libm from vector code.

Vector code computes a routine's usual case in line. All else is in functions of their own, which the JIT compiles
once in a process and finds by their names. These shared functions are of four kinds:

    scalar      a routine for one point
    whole       a routine for a vector, which a kernel with many calls does not inline
    unusual     the same without the usual case, for the lanes that the inlined code has left
    libm        a call of the library for each lane
"""

import re
from collections.abc import Mapping, Sequence

from poseidon_lab.emit.llvm import arithmetic
from poseidon_lab.emit.llvm.writer import Typed, Writer, listed
from poseidon_lab.ir import libm
from poseidon_lab.ir.builder import named_constant
from poseidon_lab.ir.expr import NAMED_CONSTANTS, Expr, walk
from poseidon_lab.ir.full_range.steps import Cases
from poseidon_lab.ir.full_range.table import operands_of, routine, routine_name
from poseidon_lab.ir.operators import COMPARISONS, LOGIC_OPS
from poseidon_lab.ir.types import BOOL, Type
from poseidon_lab.ir.values import Const

# A shared function is named for its kind, its operator, its format and its number of lanes.
_SHARED = re.compile(r"^declare .* @(lab\.(?:scalar|whole|unusual|libm)\.[\w.]+)\(", re.MULTILINE)
_PURE = " nounwind willreturn memory(none)"
_ON_ARGUMENTS = " nounwind willreturn memory(argmem: readwrite)"
# This finds and clears the lowest bit of %left.first until none is left, and calls libm for each such lane.
_LANE_BY_LANE = """\
  br label %lane.head
lane.head:
  %left = phi {word} [ %left.first, %lane.first ], [ %left.next, %lane.call ]
  %is.done = icmp eq {word} %left, 0
  br i1 %is.done, label %done, label %lane.call
lane.call:
  %lane = call {word} @llvm.cttz.{word}({word} %left, i1 true)
  %left.less = sub {word} %left, 1
  %left.next = and {word} %left, %left.less"""
# The word of a mask has at least this many bits, so that the number of a lane is positive in it.
_LEAST_WORD_BITS = 64


def shared_names(module: str) -> list[str]:
    """Return the names of the shared functions that a module calls."""
    return _SHARED.findall(module)


def shared_module(name: str) -> str:
    """Return the module that defines a shared function."""
    _, kind, op, type_name, lanes = name.split(".")
    type_ = Type(type_name)
    out = Writer()
    if kind == "scalar":
        _define_scalar(out, op, type_, name)
    else:
        out.lanes = int(lanes)
        cases = routine(op, type_)
        _define_finishing(out, op, type_, name, {"whole": cases, "unusual": cases[1:], "libm": ()}[kind])
    return "\n".join(out.declarations)


def scalar_routine(out: Writer, op: str, type_: Type, operands: Sequence[Typed], *, is_shared: bool) -> str:
    """Return an expression that calls a routine on scalars. Unless it `is_shared`, the module gets its definition."""
    if is_shared:
        return out.call(type_, f"lab.scalar.{op}.{type_}.1", operands, _PURE)
    _define_scalar(out, op, type_, routine_name(op, type_), linkage="internal ")
    return f"call {type_} @{routine_name(op, type_)}({listed(operands)})"


def inlined_routine(out: Writer, op: str, type_: Type, operands: Sequence[Typed], active: str) -> str:
    """Return an expression for a routine on vectors. Lanes that are not `active` may get any value."""
    body = _function_writer(out)
    holds, value = routine(op, type_)[0]
    known = _parameters(body, op, type_)
    parameters = list(known.values())
    result = _write(body, value, known)
    if holds:
        is_unusual = body.temporary(arithmetic.logic(body, "not", [_write(body, holds, known)]))
        lanes = _as_word(body, body.temporary(f"and {body.type(BOOL)} {is_unusual}, %active"))
        is_needed = Typed(BOOL, body.temporary(f"icmp ne {lanes}, 0"))
        is_rarely_needed = body.temporary(body.call(BOOL, "llvm.expect.i1", [is_needed, Typed(BOOL, "0")]))
        body.write(f"br i1 {is_rarely_needed}, label %unusual, label %usual")
        body.label("unusual")
        finished = _finished(body, f"lab.unusual.{op}.{type_}.{out.lanes}", result, parameters, lanes)
        body.write(f"ret {finished}")
        body.label("usual")
    body.write(f"ret {result}")
    return _inlined_call(out, body, f"{routine_name(op, type_)}.{out.lanes}", parameters, operands, active)


def shared_call(
    out: Writer, op: str, type_: Type, operands: Sequence[Typed], active: str, *, by_routine: bool
) -> str:
    """Return an expression that has a shared function compute the `active` lanes: by the routine, or else by libm."""
    body = _function_writer(out)
    parameters = list(_parameters(body, op, type_).values())
    name = f"lab.{'whole' if by_routine else 'libm'}.{op}.{type_}.{out.lanes}"
    body.write(f"ret {_finished(body, name, parameters[0], parameters, _as_word(body, '%active'))}")
    return _inlined_call(out, body, f"{name}.call", parameters, operands, active)


def _function_writer(out: Writer) -> Writer:
    body = Writer()
    body.lanes = out.lanes
    return body


def _parameters(out: Writer, op: str, type_: Type) -> dict[Expr, Typed]:
    return {operand: Typed(out.type(type_), f"%{operand.value}") for operand in operands_of(op, type_)}


def _word_type(out: Writer) -> str:
    return f"i{max(out.lanes, _LEAST_WORD_BITS)}"


def _as_word(out: Writer, mask: str) -> Typed:
    """Return an integer with a bit for each lane of the mask."""
    word = out.temporary(f"bitcast {out.type(BOOL)} {mask} to i{out.lanes}")
    if out.lanes < _LEAST_WORD_BITS:
        word = out.temporary(f"zext i{out.lanes} {word} to {_word_type(out)}")
    return Typed(_word_type(out), word)


def _finished(out: Writer, callee: str, result: Typed, operands: Sequence[Typed], lanes: Typed) -> Typed:
    """Return the result once a shared function has replaced some of its lanes. It gets the vectors in memory."""
    pointers = []
    for position, vector in enumerate([result, *operands]):
        out.prologue.append(f"  %slot.{position} = alloca {vector.type}, align 16")
        out.write(f"store {vector}, ptr %slot.{position}, align 16")
        pointers.append(Typed("ptr", f"%slot.{position}"))
    out.write(out.call("void", callee, [*pointers, lanes], _ON_ARGUMENTS))
    return Typed(result.type, out.temporary(f"load {result.type}, ptr %slot.0, align 16"))


def _inlined_call(
    out: Writer, body: Writer, name: str, parameters: Sequence[Typed], operands: Sequence[Typed], active: str
) -> str:
    """Define a function of vectors and a mask, and return an expression that calls it.

    LLVM inlines it, so that its blocks need no place among those that the caller's emitter keeps track of.
    """
    vector = parameters[0].type
    mask = out.type(BOOL)
    out.define(f"internal {vector} @{name}({listed(parameters)}, {mask} %active) nounwind alwaysinline", body)
    return f"call {vector} @{name}({listed(operands)}, {mask} {active})"


def _define_scalar(out: Writer, op: str, type_: Type, name: str, linkage: str = "") -> None:
    """Define the function that tries a routine's cases in turn, and ends in a call of libm."""
    body = Writer()
    known = _parameters(body, op, type_)
    parameters = list(known.values())
    for number, (holds, value) in enumerate(routine(op, type_)):
        if holds is None:
            body.write(f"ret {_write(body, value, known)}")
            break
        body.write(f"br {_write(body, holds, known)}, label %case.{number}, label %other.{number}")
        body.label(f"case.{number}")
        body.write(f"ret {_write(body, value, dict(known))}")
        body.label(f"other.{number}")
    else:
        body.write(f"ret {type_} {body.temporary(arithmetic.operation(body, op, type_, parameters))}")
    out.define(f"{linkage}{type_} @{name}({listed(parameters)}) nounwind", body)


def _define_finishing(out: Writer, op: str, type_: Type, name: str, cases: Cases) -> None:
    """Define the function that computes some lanes of a result anew: by the first case that holds, or else by libm."""
    body = _function_writer(out)
    vector = body.type(type_)
    mask = body.type(BOOL)
    word = _word_type(body)
    known = _parameters(body, op, type_)
    operands = list(known.values())
    for operand in operands:
        body.write(f"{operand.text} = load {vector}, ptr {operand.text}.at, align 16")
    narrow = (
        "%lanes"
        if body.lanes >= _LEAST_WORD_BITS
        else body.temporary(f"trunc {word} %lanes to i{body.lanes}")
    )
    left = body.temporary(f"bitcast i{body.lanes} {narrow} to {mask}")
    for number, (holds, value) in enumerate(cases):
        taken = body.temporary(f"and {_write(body, holds, known)}, {left}") if holds else left
        earlier = body.temporary(f"load {vector}, ptr %result, align 16")
        merged = body.temporary(f"select {mask} {taken}, {_write(body, value, known)}, {vector} {earlier}")
        body.write(f"store {vector} {merged}, ptr %result, align 16")
        left = body.temporary(f"xor {mask} {left}, {taken}")
        is_any_left = body.temporary(f"icmp ne {_as_word(body, left)}, 0")
        body.write(f"br i1 {is_any_left}, label %other.{number}, label %done")
        body.label(f"other.{number}")
    body.write("br label %lane.first")
    body.label("lane.first")
    body.write(f"%left.first = or {_as_word(body, left)}, 0")
    _write_libm_loop(body, op, type_, operands)
    pointers = ", ".join(f"ptr {operand.text}.at" for operand in operands)
    # With a frame pointer, LLVM aligns the stack for the vectors that it spills.
    attributes = 'nounwind "frame-pointer"="all"'
    out.define(f"void @{name}(ptr noalias %result, {pointers}, {word} %lanes) {attributes}", body)


def _write_libm_loop(out: Writer, op: str, type_: Type, operands: Sequence[Typed]) -> None:
    word = _word_type(out)
    out.lines.append(_LANE_BY_LANE.format(word=word))
    out.declare(f"declare {word} @llvm.cttz.{word}({word}, i1)")
    scalars = []
    for operand in operands:
        address = out.temporary(f"getelementptr {type_}, ptr {operand.text}.at, {word} %lane")
        scalars.append(Typed(type_, out.temporary(f"load {type_}, ptr {address}")))
    computed = out.temporary(out.call(type_, libm.symbol(op, type_), scalars, " nobuiltin nounwind"))
    address = out.temporary(f"getelementptr {type_}, ptr %result, {word} %lane")
    out.write(f"store {type_} {computed}, ptr {address}")
    out.write("br label %lane.head")
    out.label("done")
    out.write("ret void")


def _write(out: Writer, expr: Expr, known: dict[Expr, Typed]) -> Typed:
    """Write the nodes of a typed expression that are not yet `known`, add them to it, and return the root."""
    for node in walk(expr, known=known):
        assert node.type
        is_truth_value = node.op in COMPARISONS or node.op in LOGIC_OPS
        if node.op == "num":
            text = out.constant(Const(float(node.value), node.type))
        elif node.op in NAMED_CONSTANTS:
            text = out.constant(named_constant(node.op, node.type))
        else:
            text = out.temporary(_computation(out, node, known))
        known[node] = Typed(out.type(BOOL if is_truth_value else node.type), text)
    return known[expr]


def _computation(out: Writer, node: Expr, known: Mapping[Expr, Typed]) -> str:
    operands = [known[arg] for arg in node.args]
    source = node.args[0].type
    assert node.type and source
    if node.op in COMPARISONS:
        return arithmetic.comparison(node.op, source, operands)
    if node.op in LOGIC_OPS:
        return arithmetic.logic(out, node.op, operands)
    match node.op:
        case "select":
            return f"select {listed(operands)}"
        case "cast":
            return arithmetic.cast(out, operands[0], source, node.type)
        case "pow2":
            return arithmetic.power_of_two(out, operands[0], node.type)
        case "logb":
            return arithmetic.exponent_of(out, operands[0], node.type)
    return arithmetic.operation(out, node.op, node.type, operands)
