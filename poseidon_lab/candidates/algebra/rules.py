"""The rule table, read from rules.txt, and matching its patterns against expressions."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple, TypeAlias

from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, template
from poseidon_lab.ir.types import Array

# The side conditions that a rule may have, each as an elementwise test.
SIGN_TESTS: dict[str, Callable[[Array], Array]] = {
    "positive": lambda x: x > 0,
    "negative": lambda x: x < 0,
    "nonnegative": lambda x: x >= 0,
    "nonzero": lambda x: x != 0,
}
_RULE_LINE = re.compile(
    r"(?P<name>[\w-]+): (?P<left>.+) (?P<arrow>->|=) (?P<right>.+?)(?: if (?P<tests>.+))?"
)

# The expression that each variable of a pattern stands for.
Bindings: TypeAlias = Mapping[Expr, Expr]


class Condition(NamedTuple):
    """The requirement that a variable of the pattern pass one of the `SIGN_TESTS`."""

    test: str
    variable: Expr


@dataclass(frozen=True)
class Rule:
    name: str
    left: Expr
    right: Expr
    conditions: tuple[Condition, ...] = ()

    def __str__(self) -> str:
        conditions = " and ".join(f"{variable} is {test}" for test, variable in self.conditions)
        text = f"{self.name}: {to_infix(self.left)} → {to_infix(self.right)}"
        return f"{text}, where {conditions}" if conditions else text


@functools.cache
def rule_table() -> dict[str, tuple[Rule, ...]]:
    """Return the rules of rules.txt by the name of their section."""
    text = resources.files(__package__).joinpath("rules.txt").read_text(encoding="utf-8")
    sections: dict[str, list[Rule]] = {}
    section = ""
    for line in text.splitlines():
        if line.startswith("["):
            section = line.strip("[]")
            sections[section] = []
        elif line and not line.startswith("#"):
            sections[section] += _parse_rule(line)
    return {section: tuple(rules) for section, rules in sections.items()}


def _parse_rule(line: str) -> list[Rule]:
    """Return the rule on a line, followed by its reverse if it runs both ways."""
    parts = _RULE_LINE.fullmatch(line)
    assert parts, line
    left = template(parts["left"])
    right = template(parts["right"])
    conditions = []
    if parts["tests"]:
        for text in parts["tests"].split(", "):
            test, variable = text.split()
            conditions.append(Condition(test, template(variable)))
    rules = [Rule(parts["name"], left, right, tuple(conditions))]
    if parts["arrow"] == "=":
        rules.append(Rule(f"{parts['name']}, reversed", right, left, tuple(conditions)))
    return rules


def matches(pattern: Expr, expr: Expr, bound: Bindings | None = None) -> Iterator[Bindings]:
    """Yield the bindings for each way in which `expr` fits `pattern`, with sums and products in either order.

    Each set of bindings extends `bound`, which holds the variables that are bound already.
    """
    bound = bound or {}
    if pattern.op == "var":
        # A variable matches anything, but must match the same expression each time that it occurs.
        if pattern not in bound or bound[pattern] is expr:
            yield {**bound, pattern: expr}
        return
    if pattern.op != expr.op or pattern.value != expr.value:
        return
    operand_orders = [expr.args]
    if expr.op in ("add", "mul") and expr.args[0] is not expr.args[1]:
        operand_orders.append(expr.args[::-1])
    for operands in operand_orders:
        partial = [bound]
        for subpattern, operand in zip(pattern.args, operands):
            partial = [extended for so_far in partial for extended in matches(subpattern, operand, so_far)]
        yield from partial
