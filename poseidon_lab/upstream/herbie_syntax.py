"""Expressions as Poseidon writes them to Herbie, and reads them from it.

A question is a real expression, such as `(- (sqrt v0) 1.0)`. An answer gives each operator and each literal a
format, as in `(-.f64 (sqrt.f64 v0) #s(literal 1 binary64))`.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.ir import sexpr
from poseidon_lab.ir.expr import CONDITIONS, SYMBOLS, Expr, converted, num, operator_named, var, walk
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import BY_FORMAT_NAME, F32, F64, Type, round_to
from poseidon_lab.ir.values import Value

# These operators take truth values, so an answer gives them no format.
_LOGIC = CONDITIONS - COMPARISONS.keys()
_SUFFIXES = {"f64": F64, "f32": F32}
# An answer can be as long as a page. Two lines are enough to recognise it by.
_MAX_QUOTED_LENGTH = 200


def variable_names(subgraphs: Sequence[Subgraph]) -> dict[str, str]:
    """Map the lab's name of each input of the subgraphs to Poseidon's: v0, v1, ... in order of first appearance."""
    inputs = dict.fromkeys(subgraph.names[value] for subgraph in subgraphs for value in subgraph.inputs)
    return {name: f"v{number}" for number, name in enumerate(inputs)}


def question(expr: Expr, names: Mapping[str, str]) -> str:
    """Return a real expression as Poseidon sends it to Herbie, with its variables renamed by `names`."""
    texts: dict[Expr, str] = {}
    for node in walk(expr):
        if node.args:
            args = " ".join(texts[arg] for arg in node.args)
            texts[node] = f"({SYMBOLS.get(node.op, node.op)} {args})"
        elif node.op == "var":
            texts[node] = names[node.value]
        elif node.op == "num":
            texts[node] = repr(float(node.value))
        else:
            texts[node] = node.op
    return texts[expr]


def answer(expr: Expr, names: Mapping[str, str]) -> str:
    """Return a typed expression as Herbie would answer it, with its variables renamed by `names`.

    The syntax has no `let`, so shared terms are written out.
    """
    texts: dict[Expr, str] = {}
    for node in walk(expr):
        assert node.type
        if node.op == "var":
            texts[node] = names[node.value]
        elif node.args:
            args = " ".join(texts[arg] for arg in node.args)
            texts[node] = f"({_typed_operator(node.op, node.type)} {args})"
        else:
            digits = "+inf.0" if node.op == "INFINITY" else node.value
            texts[node] = f"#s(literal {digits} {node.type.format.name})"
    return texts[expr]


def _typed_operator(op: str, type_: Type) -> str:
    """Return Herbie's name for an operator that works in `type_`, or for a cast to it."""
    if op == "cast":
        source = F32 if type_ is F64 else F64
        return f"{source.format.name}->{type_.format.name}"
    name = "neg" if op == "neg" else SYMBOLS.get(op, op)
    return name if op in _LOGIC else f"{name}.f{type_.format.bits}"


def _parse(text: str) -> list[sexpr.Node]:
    """Parse S-expressions, reading Racket's structures `#s(...)` as plain lists."""
    return sexpr.read(text.replace("#s(", "("))


def _unparse(node: sexpr.Node) -> str:
    if isinstance(node, sexpr.Atom):
        return node.text
    return f"({' '.join(_unparse(item) for item in node.items)})"


def array_elements(text: str) -> list[str]:
    """Return the rewrite of each output if `text` answers for several at once, and otherwise an empty list."""
    if not text.startswith("(array"):
        return []
    array = _parse(text)[0]
    assert isinstance(array, sexpr.Form)
    return [_unparse(element) for element in array.items[1:]]


def read_answer(text: str, inputs: Mapping[str, tuple[str, Value]], result: Type) -> Expr:
    """Return an answer of Herbie's as a typed expression, converted to the type `result`.

    `inputs` gives the lab's name and value for each of Poseidon's variables. This raises a `LabError` if the text is
    malformed or has any other variable.
    """
    try:
        (node,) = _parse(text)
        return converted(_expression(node, inputs, result), result)
    except (LookupError, ValueError, ZeroDivisionError, RecursionError):
        raise LabError(
            f"{excerpt(text, _MAX_QUOTED_LENGTH)!r} is no rewrite in Herbie's syntax over {', '.join(inputs)}."
        ) from None


def _expression(node: sexpr.Node, inputs: Mapping[str, tuple[str, Value]], result: Type) -> Expr:
    """Build the typed expression for a node of an answer.

    A malformed node raises a built-in exception, such as `KeyError`, which `read_answer` turns into a `LabError`.
    """
    if isinstance(node, sexpr.Atom):
        name, value = inputs[node.text]
        return var(name, value.type)
    operands = node.items[1:]
    if node.head == "literal":
        digits, format_name = (operand.text for operand in operands if isinstance(operand, sexpr.Atom))
        return _literal(digits, BY_FORMAT_NAME[format_name])
    if node.head == "approx":
        # Its first operand is what Herbie approximated, and its second is the approximation.
        return _expression(operands[1], inputs, result)
    args = [_expression(operand, inputs, result) for operand in operands]
    # A cast is written as in `binary32->binary64`.
    if target_format := node.head.partition("->")[2]:
        return converted(args[0], BY_FORMAT_NAME[target_format])
    symbol, _, suffix = node.head.partition(".")
    op = operator_named(symbol, len(args))
    type_ = result if symbol in _LOGIC else _SUFFIXES[suffix]
    if len(args) != _arity(op):
        raise ValueError(f"{symbol} has {len(args)} operands")
    typed_args = [arg if arg.op in CONDITIONS else converted(arg, type_) for arg in args]
    return Expr(op, tuple(typed_args), type_=type_)


def _literal(digits: str, type_: Type) -> Expr:
    """Return the float of that type that is nearest to a number in Racket's syntax, such as 1/3 or -inf.0."""
    if digits in ("+inf.0", "-inf.0"):
        return num(float(digits.removesuffix(".0")), type_)
    return num(round_to(Fraction(digits), type_), type_)


def _arity(op: str) -> int:
    if op == "if":
        return 3
    if op == "not":
        return 1
    return 2 if op in CONDITIONS else OPERATORS[op].arity
