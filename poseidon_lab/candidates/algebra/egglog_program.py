"""The text of the egglog program that saturates one expression.

A term has the sort M, and is `(Num r)`, `(Leaf i)` or an operation such as `(op_add a b)`. There is one relation
for each sign test. Each operator has a table, such as `why_add`, with the index of the rule that first made each
node. The ruleset `algebra` has the identities of rules.txt, and `facts` folds constants and infers signs.
"""

import functools
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from poseidon_lab.candidates.algebra.constants import is_rounded
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS, rule_table
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.operators import OPERATORS

# This stands for the index of a rule, at a node that the expression had from the start.
NO_RULE = -1

# An e-graph can grow exponentially with the rounds, so most reach their limit of nodes in fewer rounds.
_ROUNDS = 7
# A rule with more matches than this in one round is skipped in the next, so that rules like associativity do
# not fill the graph before rarer rules have had their turn.
_MATCH_LIMIT = 300
# Compiling a rule costs more than running it. So only those rules are compiled that can match the expression's
# operators, or the operators that these rules bring in. A later round of the search can go on from there.
_RULE_DEPTH = 2
# Constants are folded only up to this many bits, or repeated products would grow without bound.
_MAX_CONSTANT_BITS = 200
# A longer term gets a name. Written out, an expression with much sharing would be exponentially long.
_MAX_TERM_LETTERS = 400


class SignRule(NamedTuple):
    """The rule that the result of `op` passes the sign test `result` if the operands pass the tests `operands`.

    None in place of a test means that the operand may have any sign.
    """

    op: str
    operands: tuple[str | None, ...]
    result: str


SIGN_RULES = (
    SignRule("mul", ("positive", "positive"), "positive"),
    SignRule("div", ("positive", "positive"), "positive"),
    SignRule("mul", ("nonzero", "nonzero"), "nonzero"),
    SignRule("div", ("nonzero", "nonzero"), "nonzero"),
    SignRule("add", ("positive", "nonnegative"), "positive"),
    SignRule("add", ("nonnegative", "nonnegative"), "nonnegative"),
    SignRule("neg", ("negative",), "positive"),
    SignRule("neg", ("nonzero",), "nonzero"),
    SignRule("sqrt", ("positive",), "positive"),
    SignRule("sqrt", (None,), "nonnegative"),
    SignRule("fabs", (None,), "nonnegative"),
    SignRule("exp", (None,), "positive"),
    SignRule("cosh", (None,), "positive"),
    SignRule("pow", ("positive", None), "positive"),
)


class Program(NamedTuple):
    # The declarations and the rules, which many expressions have in common.
    preamble: str
    text: str
    # `(Leaf i)` stands for the i-th of these subexpressions, which the rules do not look into.
    leaves: list[Expr]


def saturation_program(expr: Expr, signs: Mapping[Expr, Iterable[str]], max_nodes: int) -> Program:
    """Return the program that adds `expr` as `$root`, states the `signs` of its nodes, and runs the rules."""
    lines = []
    leaves: list[Expr] = []
    terms: dict[Expr, str] = {}
    for node in walk(expr):
        if node.op in OPERATORS:
            term = _form(f"op_{node.op}", *(terms[arg] for arg in node.args))
        elif node.op == "num" and not is_rounded(node.value):
            term = _pattern(node)
        else:
            term = f"(Leaf {len(leaves)})"
            leaves.append(node)
        if len(term) > _MAX_TERM_LETTERS:
            name = f"$t{len(terms) + 1}"
            lines.append(f"(let {name} {term})")
            term = name
        terms[node] = term
    lines.append(f"(let $root {terms[expr]})")
    for node, term in terms.items():
        lines += [f"({test} {term})" for test in signs.get(node, ())]
    for node in terms:
        if node.op in OPERATORS:
            lines.append(_record_origin(node.op, (terms[arg] for arg in node.args), NO_RULE))
    lines.append(_schedule(max_nodes))
    return Program(_preamble(frozenset(_operators(expr))), "\n".join(lines), leaves)


def _schedule(max_nodes: int) -> str:
    """Return the command that runs the identities and the facts in turn, until the graph is full."""
    until_full = f":until (<= {max_nodes} (get-size!))"
    return (
        f"(run-schedule (let-scheduler s (back-off :match-limit {_MATCH_LIMIT} :ban-length 1))"
        " (repeat 2 (run facts))"
        f" (repeat {_ROUNDS} (run-with s algebra {until_full}) (run facts {until_full})))"
    )


def _form(head: str, *items: str) -> str:
    """Return the S-expression (head item item ...)."""
    return f"({' '.join([head, *items])})"


def _rational(value: Fraction) -> str:
    return f'(bigrat (from-string "{value.numerator}") (from-string "{value.denominator}"))'


def _pattern(expr: Expr) -> str:
    """Return one side of a rule, or a number, as an egglog term."""
    if expr.op == "num":
        return f"(Num {_rational(expr.value)})"
    if not expr.args:
        return f"v_{expr.value}"
    return _form(f"op_{expr.op}", *map(_pattern, expr.args))


def _record_origin(op: str, operands: Iterable[str], rule_index: int) -> str:
    """Return the action that notes which rule made a node. An earlier note stands."""
    return f"(set {_form(f'why_{op}', *operands)} {rule_index})"


def _operators(*exprs: Expr) -> set[str]:
    return {node.op for node in walk(*exprs) if node.op in OPERATORS}


@functools.cache
def _preamble(present: frozenset[str]) -> str:
    """Return the declarations and the rules for an expression with the `present` operators.

    Only identities that can come to match are included, as `_RULE_DEPTH` describes.
    """
    rules = rule_table()["identities"]
    ops = {*present, "add", "sub", "mul", "div", "neg"}
    usable: list[int] = []
    for _ in range(_RULE_DEPTH):
        usable = [index for index, rule in enumerate(rules) if _operators(rule.left) <= ops]
        ops |= _operators(*(rules[index].right for index in usable))
    sorts = {op: " ".join(["M"] * OPERATORS[op].arity) for op in sorted(ops)}
    constructors = " ".join(f"(op_{op} {operands})" for op, operands in sorts.items())
    lines = [
        f"(datatype M (Num BigRat) (Leaf i64) {constructors})",
        *(f"(function why_{op} ({operands}) i64 :merge old)" for op, operands in sorts.items()),
        *(f"(relation {test} (M))" for test in SIGN_TESTS),
        "(ruleset algebra) (ruleset facts)",
        *map(_identity, usable),
        *_constant_folding(),
        *_sign_inference(ops),
    ]
    return "\n".join(lines)


@functools.cache
def _identity(index: int) -> str:
    """Return the rule at `index` of the table's identities, in egglog."""
    rule = rule_table()["identities"][index]
    query = [f"(= e {_pattern(rule.left)})"]
    query += [f"({test} {_pattern(variable)})" for test, variable in rule.conditions]
    actions = [f"(union e {_pattern(rule.right)})"]
    if rule.right.args:
        actions.append(_record_origin(rule.right.op, map(_pattern, rule.right.args), index))
    return f"(rule ({' '.join(query)}) ({' '.join(actions)}) :ruleset algebra)"


def _fact(query: str, action: str) -> str:
    """Return an egglog rule of the ruleset `facts`."""
    return f"(rule ({query}) ({action}) :ruleset facts)"


def _constant_folding() -> list[str]:
    """Return the rules that do arithmetic on numbers, and turn a division by a number into a product."""
    zero = _rational(Fraction(0))
    one = _rational(Fraction(1))
    limit = f"(<< (bigint 1) {_MAX_CONSTANT_BITS})"
    is_small = f"(< (numer (abs r)) {limit}) (< (denom r) {limit})"
    rules = []
    for op in ("add", "sub", "mul"):
        query = f"(= e (op_{op} (Num a) (Num b))) (= r ({OPERATORS[op].symbol} a b)) {is_small}"
        rules.append(_fact(query, "(union e (Num r))"))
    return [
        *rules,
        _fact(f"(= e (op_div (Num a) (Num b))) (!= b {zero}) (= r (/ a b)) {is_small}", "(union e (Num r))"),
        _fact("(= e (op_neg (Num a)))", "(union e (Num (neg a)))"),
        _fact(f"(= e (op_div a (Num b))) (!= b {zero})", f"(union e (op_mul a (Num (/ {one} b))))"),
    ]


def _sign_inference(ops: set[str]) -> list[str]:
    """Return the rules that infer the signs of terms made of `ops`."""
    zero = _rational(Fraction(0))
    rules = [
        _fact(f"(= e (Num a)) (> a {zero})", "(positive e)"),
        _fact(f"(= e (Num a)) (< a {zero})", "(negative e)"),
        _fact("(positive e)", "(nonzero e) (nonnegative e)"),
        _fact("(negative e)", "(nonzero e)"),
        # Only points at which the expression has a value matter, so a divisor is not 0.
        _fact("(= e (op_div a b))", "(nonzero b)"),
        _fact("(= e (op_mul a a))", "(nonnegative e)"),
    ]
    for rule in SIGN_RULES:
        if rule.op in ops:
            tests = dict(zip("ab", rule.operands))
            premises = " ".join(f"({test} {name})" for name, test in tests.items() if test)
            rules.append(_fact(f"(= e {_form(f'op_{rule.op}', *tests)}) {premises}", f"({rule.result} e)"))
    return rules
