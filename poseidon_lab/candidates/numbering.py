"""Poseidon's names for rewrite units. The k-th output that it would rewrite has the units R<2k> and R<2k+1>."""

from collections.abc import Iterator, Sequence

from poseidon_lab.ir.expr import SYMBOLS, Expr, walk
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile, gradient

# Poseidon's default for -poseidon-max-expr-length.
_MAX_EXPR_LENGTH = 10_000
# An exact constant may be too large for a float. Only the length of its text matters, so this one stands in for it.
_HUGE_CONSTANT = 10**300


def rewrite_units(
    subgraphs: Sequence[Subgraph], others: Sequence[Subgraph], profile: Profile, local_names: Iterator[str]
) -> dict[tuple[Subgraph, Value], dict[Type, str]]:
    """Return, for each output, the unit of its rewrites in binary64 and the unit of those in binary32.

    `subgraphs` are Poseidon's, in its order, and `others` are those that only the lab has. An output that Poseidon
    would not rewrite has one unit for both formats, which takes the next of the `local_names`.
    """
    units = {}
    number = 0
    for subgraph in (*subgraphs, *others):
        for output in subgraph.outputs:
            if subgraph not in others and _poseidon_rewrites(subgraph, output, profile):
                units[subgraph, output] = {F64: f"R{number}", F32: f"R{number + 1}"}
                number += 2
            else:
                units[subgraph, output] = dict.fromkeys((F64, F32), next(local_names))
    return units


def _poseidon_rewrites(subgraph: Subgraph, output: Value, profile: Profile) -> bool:
    """Whether Poseidon seeks rewrites for an output: it has several operations, a gradient, and is not too long."""
    if len(subgraph.cone(output)) == 1 or not gradient(profile, output):
        return False
    return written_length(subgraph.expressions[output]) <= _MAX_EXPR_LENGTH


def unit_number(unit: str) -> int:
    """Return the number of a rewrite unit, such as 3 for R3."""
    return int(unit[1:])


def format_of(unit: str) -> Type:
    """Return the format that the rewrites of an R unit compute in."""
    return F32 if unit_number(unit) % 2 else F64


def written_length(expr: Expr) -> int:
    """Return the length of the text that Poseidon makes of an expression, such as `(+ (sqrt v0) 1)`.

    That text repeats every shared term, and so can be exponentially long. It is therefore only measured.
    """
    lengths: dict[Expr, int] = {}
    for node in walk(expr):
        if node.args:
            operator = SYMBOLS.get(node.op, node.op)
            lengths[node] = len(f"({operator})") + sum(len(" ") + lengths[arg] for arg in node.args)
        elif node.op == "num":
            magnitude = float(min(abs(node.value), _HUGE_CONSTANT))
            lengths[node] = len(f"{magnitude:.17g}")
        else:
            lengths[node] = len("v0")
    return lengths[expr]
