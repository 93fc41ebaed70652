"""Equality saturation with egglog: every way of writing an expression that the identities reach."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from poseidon_lab.candidates.algebra.constants import is_rounded
from poseidon_lab.candidates.algebra.fresh_process import call_with_egglog
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS, Rule, rule_table
from poseidon_lab.ir.expr import Expr, num, walk
from poseidon_lab.ir.operators import OPERATORS

_ROUNDS = 7
# A rule with more matches than this in one round sits the next rounds out.
_MATCHES = 300

# How signs spread: the sign of an operator's result, from those of its operands ("" for any).
_SIGNS = (
    *((op, ("positive", "positive"), "positive") for op in ("mul", "div")),
    *((op, ("nonzero", "nonzero"), "nonzero") for op in ("mul", "div")),
    ("add", ("positive", "nonnegative"), "positive"),
    ("add", ("nonnegative", "nonnegative"), "nonnegative"),
    ("neg", ("negative",), "positive"),
    ("neg", ("nonzero",), "nonzero"),
    ("sqrt", ("positive",), "positive"),
    ("sqrt", ("",), "nonnegative"),
    ("fabs", ("",), "nonnegative"),
    ("exp", ("",), "positive"),
    ("cosh", ("",), "positive"),
    ("pow", ("positive", ""), "positive"),
)


@dataclass(frozen=True)
class ENode:
    eclass: int
    op: str
    children: tuple[int, ...] = ()
    # For a variable, a number or an opaque expression.
    leaf: Expr | None = None
    # The rule that first made this node.
    rule: Rule | None = None


@dataclass(frozen=True)
class EGraph:
    """Nodes come sorted by class, and classes are numbered from 0."""

    nodes: Sequence[ENode]
    root: int
    saturated: bool


def _number(value: Fraction) -> str:
    return f'(bigrat (from-string "{value.numerator}") (from-string "{value.denominator}"))'


def _pattern(expr: Expr) -> str:
    if expr.op == "num":
        return f"(Num {_number(expr.value)})"
    return f"(op_{expr.op} {' '.join(map(_pattern, expr.args))})" if expr.args else f"v_{expr.value}"


@functools.cache
def _rule_text(index: int) -> str:
    rule = rule_table()["identities"][index]
    query = [f"(= e {_pattern(rule.left)})", *(f"({test} {_pattern(v)})" for test, v in rule.conditions)]
    actions = [f"(union e {_pattern(rule.right)})"]
    if rule.right.args:
        actions.append(f"(set (why_{rule.right.op} {' '.join(map(_pattern, rule.right.args))}) {index})")
    return f"(rule ({' '.join(query)}) ({' '.join(actions)}) :ruleset algebra)"


def _operators(*exprs: Expr) -> set[str]:
    return {node.op for node in walk(*exprs) if node.op in OPERATORS}


@functools.cache
def _preamble(present: frozenset[str]) -> str:
    """The declarations, and the rules that can ever match. Compiling a rule costs more than running it."""
    rules, ops = rule_table()["identities"], {*present, "add", "sub", "mul", "div", "neg"}
    usable: list[int] = []
    # Two steps from what is there are as far as a round of the search gets with new functions.
    for _ in range(2):
        usable = [index for index, rule in enumerate(rules) if _operators(rule.left) <= ops]
        ops |= _operators(*(rules[index].right for index in usable))
    sorts = {op: " ".join(["M"] * OPERATORS[op].arity) for op in sorted(ops)}
    zero, one = _number(Fraction(0)), _number(Fraction(1))
    lines = [
        f"(datatype M (Num BigRat) (Leaf i64) {' '.join(f'(op_{op} {s})' for op, s in sorts.items())})",
        *(f"(function why_{op} ({s}) i64 :merge old)" for op, s in sorts.items()),
        *(f"(relation {test} (M))" for test in SIGN_TESTS),
        "(ruleset algebra) (ruleset facts)",
        *map(_rule_text, usable),
    ]
    small = "(< (numer (abs r)) (<< (bigint 1) 200)) (< (denom r) (<< (bigint 1) 200))"
    facts = [
        *(
            (
                f"(= e (op_{op} (Num a) (Num b))) (= r ({OPERATORS[op].symbol} a b)) {small}",
                "(union e (Num r))",
            )
            for op in ("add", "sub", "mul")
        ),
        (f"(= e (op_div (Num a) (Num b))) (!= b {zero}) (= r (/ a b)) {small}", "(union e (Num r))"),
        ("(= e (op_neg (Num a)))", "(union e (Num (neg a)))"),
        (f"(= e (op_div a (Num b))) (!= b {zero})", f"(union e (op_mul a (Num (/ {one} b))))"),
        (f"(= e (Num a)) (> a {zero})", "(positive e)"),
        (f"(= e (Num a)) (< a {zero})", "(negative e)"),
        ("(positive e)", "(nonzero e) (nonnegative e)"),
        ("(negative e)", "(nonzero e)"),
        ("(= e (op_div a b))", "(nonzero b)"),
        ("(= e (op_mul a a))", "(nonnegative e)"),
    ]
    for op, signs, sign in _SIGNS:
        if op in ops:
            given = " ".join(f"({test} {name})" for test, name in zip(signs, "ab") if test)
            facts.append((f"(= e (op_{op} {' '.join('ab'[: len(signs)])})) {given}", f"({sign} e)"))
    return "\n".join([*lines, *(f"(rule ({query}) ({action}) :ruleset facts)" for query, action in facts)])


def saturate(seed: Expr, signs: Mapping[Expr, Iterable[str]], max_nodes: int) -> EGraph | None:
    """`signs` are those of subexpressions. None if the rules proved two numbers equal, as 0/0 can."""
    opaque = {n for n in walk(seed) if n.op not in OPERATORS and (n.op != "num" or is_rounded(n.value))}
    leaves: list[Expr] = []
    terms: dict[Expr, str] = {}
    lines = [_preamble(frozenset(_operators(seed)))]
    for node in walk(seed):
        if node in opaque:
            terms[node] = f"(Leaf {len(leaves)})"
            leaves.append(node)
        else:
            terms[node] = (
                f"(op_{node.op} {' '.join(terms[a] for a in node.args)})" if node.args else _pattern(node)
            )
        if len(terms[node]) > 400:  # Written out, a graph with much sharing would be exponentially long.
            lines.append(f"(let $t{len(terms)} {terms[node]})")
            terms[node] = f"$t{len(terms)}"
    actions = [f"({test} {terms[node]})" for node in terms for test in signs.get(node, ())]
    given = (node for node in terms if node.op in OPERATORS)
    actions += [f"(set (why_{node.op} {' '.join(terms[a] for a in node.args)}) -1)" for node in given]
    lines += [f"(let $root {terms[seed]})", *actions]
    full = f":until (<= {max_nodes} (get-size!))"
    lines.append(
        f"(run-schedule (let-scheduler s (back-off :match-limit {_MATCHES} :ban-length 1))"
        f" (repeat 2 (run facts)) (repeat {_ROUNDS} (run-with s algebra {full}) (run facts {full})))"
    )
    return call_with_egglog(_run, "\n".join(lines), leaves)


def _run(program: str, leaves: Sequence[Expr]) -> EGraph | None:
    """egglog's objects must be freed by the thread that made them, so none outlives this call."""
    from egglog import bindings

    graph: Any = bindings.EGraph()
    report = graph.run_program(*graph.parse_program(program))[-1].report
    return _read(graph, leaves, report)


def _read(graph: Any, leaves: Sequence[Expr], report: Any) -> EGraph | None:
    tables, rules = graph.freeze().functions, rule_table()["identities"]
    classes: dict[Any, int] = {}

    def number(value: Any) -> int:
        return classes.setdefault(value, len(classes))

    nodes = [
        ENode(number(row.output), "num", leaf=num(graph.value_to_bigrat(row.inputs[0])))
        for row in tables["Num"].rows
    ]
    if len(classes) < len(nodes):
        return None
    for row in tables["Leaf"].rows:
        leaf = leaves[graph.value_to_i64(row.inputs[0])]
        nodes.append(ENode(number(row.output), leaf.op, leaf=leaf))
    # A class that holds a number or a variable needs no other spelling.
    settled = len(classes)
    for op in OPERATORS:
        if f"op_{op}" in tables:
            why = {tuple(row.inputs): row.output for row in tables[f"why_{op}"].rows}
            for row in tables[f"op_{op}"].rows:
                if (eclass := number(row.output)) >= settled:
                    inputs = tuple(row.inputs)
                    index = graph.value_to_i64(why[inputs]) if inputs in why else -1
                    rule = rules[index] if index >= 0 else None
                    nodes.append(ENode(eclass, op, tuple(map(number, inputs)), None, rule))
    nodes.sort(key=lambda node: node.eclass)
    return EGraph(nodes, classes[tables["$root"].rows[0].output], not report.updated)
