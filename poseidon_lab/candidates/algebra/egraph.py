"""Equality saturation: every way of writing an expression that the identities reach, held in one e-graph.

An e-graph groups terms into classes of equal value, and a node's operands are classes, so a small graph holds
very many terms. Applying a rule only adds to it, so the order of the rules does not matter, and the choice among
the terms is left to `extraction` (Tate, Stepp, Tatlock and Lerner, "Equality Saturation: A New Approach to
Optimization", 2009). The engine is egglog (Zhang et al., "Better Together: Unifying Datalog and Equality
Saturation", 2023).
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from poseidon_lab.candidates.algebra.egglog_program import NO_RULE, Program, saturation_program
from poseidon_lab.candidates.algebra.engines import engine_after
from poseidon_lab.candidates.algebra.fresh_process import call_with_egglog
from poseidon_lab.candidates.algebra.rules import Rule, rule_table
from poseidon_lab.ir.expr import Expr, num
from poseidon_lab.ir.operators import OPERATORS


@dataclass(frozen=True)
class ENode:
    eclass: int
    op: str
    # The classes of its operands.
    children: tuple[int, ...] = ()
    # The variable, number or opaque expression that a node without children stands for.
    leaf: Expr | None = None
    # The rule that first made this node, if one did.
    rule: Rule | None = None


@dataclass(frozen=True)
class EGraph:
    """An e-graph as plain data. Nodes come sorted by class, and classes are numbered from 0."""

    nodes: Sequence[ENode]
    root: int


def saturate(expr: Expr, signs: Mapping[Expr, Iterable[str]], max_nodes: int) -> EGraph | None:
    """Apply the identities to `expr` until its e-graph has about `max_nodes` nodes, and return the graph.

    `signs` names the sign tests that each subexpression is known to pass. The result is None if the rules
    proved two numbers equal, as they can from 0 / 0.
    """
    return call_with_egglog(_run, saturation_program(expr, signs, max_nodes))


def _run(program: Program) -> EGraph | None:
    """Run the program, and return its graph as plain data."""
    with engine_after(program.preamble) as engine:
        engine.run_program(*engine.parse_program(program.text))
        return _Reader(engine, program.leaves).read()


class _Reader:
    """Copies the e-graph out of egglog's tables, numbering the classes in the order in which it meets them."""

    def __init__(self, engine: Any, leaves: Sequence[Expr]) -> None:
        self._engine = engine
        self._tables = engine.freeze().functions
        self._leaves = leaves
        self._classes: dict[Hashable, int] = {}

    def read(self) -> EGraph | None:
        """Return the graph, or None if the rules have put two different numbers into one class."""
        nodes = list(self._numbers())
        numbers_share_a_class = len(self._classes) < len(nodes)
        if numbers_share_a_class:
            return None
        nodes += self._opaque_leaves()
        leaf_classes = len(self._classes)
        for op in OPERATORS:
            if f"op_{op}" in self._tables:
                nodes += self._operations(op, leaf_classes)
        nodes.sort(key=lambda node: node.eclass)
        return EGraph(nodes, self._classes[self._tables["$root"].rows[0].output])

    def _eclass(self, value: Hashable) -> int:
        """Return the number of the class that egglog knows as `value`. A new class gets the next number."""
        return self._classes.setdefault(value, len(self._classes))

    def _numbers(self) -> Iterator[ENode]:
        for row in self._tables["Num"].rows:
            value = self._engine.value_to_bigrat(row.inputs[0])
            yield ENode(self._eclass(row.output), "num", leaf=num(value))

    def _opaque_leaves(self) -> Iterator[ENode]:
        for row in self._tables["Leaf"].rows:
            leaf = self._leaves[self._engine.value_to_i64(row.inputs[0])]
            yield ENode(self._eclass(row.output), leaf.op, leaf=leaf)

    def _operations(self, op: str, leaf_classes: int) -> Iterator[ENode]:
        """Yield the nodes of one operator, each with the rule that made it.

        The classes numbered below `leaf_classes` hold a leaf. No operation beats a leaf, so the operations in those
        classes are left out.
        """
        identities = rule_table()["identities"]
        origins = {tuple(row.inputs): row.output for row in self._tables[f"why_{op}"].rows}
        for row in self._tables[f"op_{op}"].rows:
            eclass = self._eclass(row.output)
            if eclass < leaf_classes:
                continue
            operands = tuple(row.inputs)
            index = self._engine.value_to_i64(origins[operands]) if operands in origins else NO_RULE
            rule = None if index == NO_RULE else identities[index]
            yield ENode(eclass, op, tuple(map(self._eclass, operands)), rule=rule)
