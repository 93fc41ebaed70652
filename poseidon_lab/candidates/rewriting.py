"""The kind of change that gives one output of a subgraph a new expression.

Algebraic rewrites, fitted approximations and rewrites that the user types are all of this kind.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.change import Change, Edit, Index
from poseidon_lab.ir import stored
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import unflatten


@dataclass(frozen=True, eq=False)
class Rewriting(Replacement, Change):
    tag: ClassVar[str] = "replace"

    @cached_property
    def edit(self) -> Edit:
        return Edit(self.subgraph, replacement=self)

    def write(self, index: Index) -> list[Any]:
        position = index.subgraphs.index(self.subgraph)
        expr, guard = stored.write_expr(self.expr), stored.write_expr(self.guard)
        return [position, self.output.id, expr, guard, self.beyond_inputs]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        # Before format 5, the last field is missing.
        position, output, expr, guard, *last = fields
        return cls(
            index.subgraphs[position],
            index.values[output],
            unflatten(expr),
            stored.read_expr(guard),
            beyond_inputs=any(last),
        )
