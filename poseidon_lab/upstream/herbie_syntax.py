"""Expressions as Poseidon writes them to Herbie, and reads them from it."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.ir import sexpr
from poseidon_lab.ir.edits import converted
from poseidon_lab.ir.expr import CONDITIONS, SYMBOLS, Expr, num, operator_named, var, walk
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import BY_FORMAT_NAME, F32, F64, Type, round_to

_LOGIC = CONDITIONS - COMPARISONS.keys()
_SUFFIXES = {"f64": F64, "f32": F32}


def variable_names(subgraphs: Sequence[Subgraph]) -> dict[str, str]:
    """Upstream's v0, v1, ... by the lab's names."""
    inputs = dict.fromkeys(subgraph.names[value] for subgraph in subgraphs for value in subgraph.inputs)
    return {name: f"v{number}" for number, name in enumerate(inputs)}


def question(expr: Expr, names: Mapping[str, str]) -> str:
    """The real expression, as in the core that Poseidon sends."""
    texts: dict[Expr, str] = {}
    for node in walk(expr):
        if node.args:
            texts[node] = f"({SYMBOLS.get(node.op, node.op)} {' '.join(texts[arg] for arg in node.args)})"
        else:
            texts[node] = (
                names[node.value]
                if node.op == "var"
                else repr(float(node.value))
                if node.op == "num"
                else node.op
            )
    return texts[expr]


def answer(expr: Expr, names: Mapping[str, str]) -> str:
    """A typed expression. The syntax has no `let`, so shared terms are written out."""
    texts: dict[Expr, str] = {}
    for node in walk(expr):
        assert node.type
        fmt, args = node.type.format, " ".join(texts[arg] for arg in node.args)
        if node.op == "var":
            texts[node] = names[node.value]
        elif not node.args:
            texts[node] = f"#s(literal {'+inf.0' if node.op == 'INFINITY' else node.value} {fmt.name})"
        elif node.op == "cast":
            texts[node] = f"({(F32 if node.type is F64 else F64).format.name}->{fmt.name} {args})"
        else:
            name = "neg" if node.op == "neg" else SYMBOLS.get(node.op, node.op)
            texts[node] = f"({name}{'' if node.op in _LOGIC else f'.f{fmt.bits}'} {args})"
    return texts[expr]


def array_elements(text: str) -> list[str]:
    """The rewrite of each output, if the answer is one to an array core."""

    def written(node: sexpr.Node) -> str:
        return node.text if isinstance(node, sexpr.Atom) else f"({' '.join(map(written, node.items))})"

    if not text.startswith("(array"):
        return []
    node = sexpr.read(text.replace("#s(", "("))[0]
    assert not isinstance(node, sexpr.Atom)
    return [written(item) for item in node.items[1:]]


def read_answer(text: str, inputs: Mapping[str, tuple[str, Value]], result: Type) -> Expr:
    """`inputs` gives the lab's name and value for each of upstream's variables."""

    def build(node: sexpr.Node) -> Expr:
        if isinstance(node, sexpr.Atom):
            name, value = inputs[node.text]
            return var(name, value.type)
        items = node.items[1:]
        if node.head == "approx":
            return build(items[1])
        if node.head == "literal":
            digits, type_ = (item.text for item in items if isinstance(item, sexpr.Atom))
            number = float(digits[:4]) if digits.endswith("inf.0") else Fraction(digits)
            return num(round_to(number, BY_FORMAT_NAME[type_]), BY_FORMAT_NAME[type_])
        args = [build(item) for item in items]
        if node.head.partition("->")[2]:
            return converted(args[0], BY_FORMAT_NAME[node.head.partition("->")[2]])
        symbol, _, suffix = node.head.partition(".")
        op, own = operator_named(symbol, len(args)), _SUFFIXES[suffix] if symbol not in _LOGIC else result
        if len(args) != (
            {"if": 3, "not": 1}.get(op, 2) if op in (*CONDITIONS, "if") else OPERATORS[op].arity
        ):
            raise ValueError
        return Expr(
            op, tuple(arg if arg.op in CONDITIONS else converted(arg, own) for arg in args), type_=own
        )

    try:
        (node,) = sexpr.read(text.replace("#s(", "("))
        return converted(build(node), result)
    except (LookupError, ValueError, ZeroDivisionError, RecursionError):
        raise LabError(
            f"{excerpt(text, 200)!r} is no rewrite in Herbie's syntax over {', '.join(inputs)}."
        ) from None
