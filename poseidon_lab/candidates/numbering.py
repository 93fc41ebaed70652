"""Upstream's numbers for rewrite units."""

import itertools
from collections.abc import Iterator, Sequence

from poseidon_lab.ir.expr import SYMBOLS, Expr, walk
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.profiling.profile import Profile, gradient

# Upstream's default for -poseidon-max-expr-length.
_MAX_EXPR_LENGTH = 10_000


def rewrite_units(
    subgraphs: Sequence[Subgraph], others: Sequence[Subgraph], profile: Profile, local: Iterator[str]
) -> dict[tuple[Subgraph, Value], dict[Type, str]]:
    """Each output's unit for each format. One that upstream would pass over takes the next `local` name."""
    units, eligible = {}, itertools.count()
    for part in (*subgraphs, *others):
        for output in part.outputs:
            long = written_length(part.expressions[output]) > _MAX_EXPR_LENGTH
            if part in others or long or len(part.cone(output)) == 1 or not gradient(profile, output):
                units[part, output] = dict.fromkeys((F64, F32), next(local))
            else:
                k = next(eligible)
                units[part, output] = {F64: f"R{2 * k}", F32: f"R{2 * k + 1}"}
    return units


def format_of(unit: str) -> Type:
    """The format that an R unit's rewrites compute in."""
    return F32 if int(unit[1:]) % 2 else F64


def written_length(expr: Expr) -> int:
    """The length of the prefix text with every shared term written out, variables being v0, v1, ..."""
    lengths: dict[Expr, int] = {}
    for node in walk(expr):
        if node.args:
            lengths[node] = (
                len(SYMBOLS.get(node.op, node.op)) + 2 + sum(1 + lengths[arg] for arg in node.args)
            )
        else:
            lengths[node] = len(f"{float(min(abs(node.value), 10**300)):.17g}") if node.op == "num" else 2
    return lengths[expr]
