"""The rule table, read from rules.txt, and matching its patterns against expressions."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any, TypeAlias

from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, template

SIGN_TESTS: dict[str, Callable[[Any], Any]] = {
    "positive": lambda x: x > 0,
    "negative": lambda x: x < 0,
    "nonnegative": lambda x: x >= 0,
    "nonzero": lambda x: x != 0,
}
_LINE = re.compile(r"([\w-]+): (.+) (->|=) (.+?)(?: if (.+))?")

Bindings: TypeAlias = Mapping[Expr, Expr]


@dataclass(frozen=True)
class Rule:
    name: str
    left: Expr
    right: Expr
    # Pairs of a sign test and the pattern variable that must pass it.
    conditions: tuple[tuple[str, Expr], ...] = ()

    def __str__(self) -> str:
        conditions = " and ".join(f"{variable} is {test}" for test, variable in self.conditions)
        text = f"{self.name}: {to_infix(self.left)} → {to_infix(self.right)}"
        return f"{text}, where {conditions}" if conditions else text


@functools.cache
def rule_table() -> dict[str, tuple[Rule, ...]]:
    """The rules by section. One that runs both ways gives two."""
    sections: dict[str, list[Rule]] = {}
    for line in resources.files(__package__).joinpath("rules.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            rules = sections[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            parts = _LINE.fullmatch(line)
            assert parts, line
            name, left, arrow, right, tests = parts.groups()
            pairs = (test.split() for test in tests.split(", ")) if tests else ()
            conditions = tuple((test, template(variable)) for test, variable in pairs)
            rules.append(Rule(name, template(left), template(right), conditions))
            if arrow == "=":
                rules.append(Rule(f"{name}, reversed", template(right), template(left), conditions))
    return {section: tuple(rules) for section, rules in sections.items()}


def matches(pattern: Expr, expr: Expr, bound: Bindings | None = None) -> Iterator[Bindings]:
    """Each way in which `expr` fits `pattern`, with sums and products in either order."""
    bound = bound or {}
    if pattern.op == "var":
        if bound.get(pattern, expr) is expr:
            yield {**bound, pattern: expr}
    elif (pattern.op, pattern.value) == (expr.op, expr.value):
        commutes = expr.op in ("add", "mul") and expr.args[0] is not expr.args[1]
        for args in [expr.args, expr.args[::-1]] if commutes else [expr.args]:
            found = [bound]
            for part, arg in zip(pattern.args, args):
                found = [more for so_far in found for more in matches(part, arg, so_far)]
            yield from found
