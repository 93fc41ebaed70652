"""Takes logarithms of exponentials symbolically, all at once, so that no exponential overflows on the way.

An overflow magnifies no rounding error, so it attracts no repair. And in a loss with several such terms, no single
step shows a gain. So the rules of the section "log domain" are applied everywhere, until none matches.
"""

from collections.abc import Iterator

from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.population import FAILING_BITS, Population, ScoredRewrite
from poseidon_lab.candidates.algebra.problem import Rewrite, Step
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS, matches, rule_table
from poseidon_lab.ir.expr import Expr, substitute, template, walk

# The rules apply only to operations that depend on one of these.
_GROWING = ("exp", "cosh")
# Each rule removes an exponential from a logarithm or a quotient, so few steps are needed. This bounds the work.
_MAX_STEPS = 48


def in_log_domain(population: Population, parent: ScoredRewrite) -> Iterator[Rewrite]:
    """Yield `parent` with the rules of the log domain applied everywhere, if it fails and any of them matches."""
    if not (parent.bits > FAILING_BITS).any():
        return
    expr = parent.expr
    steps: list[str] = []
    while len(steps) < _MAX_STEPS and (step := _next_step(expr, population)):
        expr = simplified(step.expr)
        steps.append(step.how)
    if steps:
        yield parent.rewrite.then(expr, *dict.fromkeys(steps))


def _next_step(expr: Expr, population: Population) -> Step | None:
    """Return `expr` with one rule applied to the innermost operation that any matches, or None if none does."""
    growing: set[Expr] = set()
    for node in walk(expr):
        if node.op not in _GROWING and growing.isdisjoint(node.args):
            continue
        growing.add(node)
        if _is_softplus_tail(node):
            continue
        for rule in rule_table()["log domain"]:
            for bound in matches(rule.left, node):
                tests = (SIGN_TESTS[test](population.values(bound[name])) for test, name in rule.conditions)
                if all(passed.all() for passed in tests):
                    return Step(substitute(expr, {node: substitute(rule.right, bound)}), str(rule))
    return None


def _is_softplus_tail(node: Expr) -> bool:
    """Return whether `node` is log1p(exp(-|x|)). That cannot overflow, and the rules would rewrite it forever."""
    return any(matches(template("(log1p (exp (- (fabs a))))"), node))
