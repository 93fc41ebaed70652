"""What a loop computes only once: it costs nothing, and to divide by it is to multiply by its reciprocal."""

from collections.abc import Sequence

from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.expr import Expr, num, transform, variables, walk
from poseidon_lab.ir.invariants import unchanging_at


class Hoisting:
    """Knows which inputs of a subgraph stay the same in the loop in which its busiest site runs."""

    def __init__(self, sites: Sequence[Site]) -> None:
        busiest = max(sites, key=lambda site: site.visits)
        subgraph = busiest.subgraph
        unchanging = unchanging_at(subgraph.function, busiest.output, subgraph.inputs)
        self._names = {subgraph.names[value] for value in unchanging}

    def _is_hoisted(self, node: Expr) -> bool:
        names = variables(node)
        return bool(names) and self._names.issuperset(names)

    def hoisted(self, roots: Sequence[Expr]) -> list[Expr]:
        """List the operations of the roots that are computed in front of the loop."""
        if not self._names:
            return []
        nodes = walk(*roots)
        varying: set[Expr] = set()
        for node in nodes:
            if (node.op == "var" and not self._is_hoisted(node)) or not varying.isdisjoint(node.args):
                varying.add(node)
        return [node for node in nodes if node.args and node not in varying]

    def with_reciprocals(self, expr: Expr) -> Expr:
        """Return an untyped expression in which no division by an unchanging divisor is left inside the loop."""

        def as_product(node: Expr) -> Expr:
            if node.op != "div" or not self._is_hoisted(node.args[1]) or self._is_hoisted(node):
                return node
            return node.args[0] * (num(1) / node.args[1])

        return transform(expr, as_product) if self._names else expr
