"""A choice in words: why it works, and where it is valid.

What a candidate does comes from its `derivation`, whose steps are plain clauses. Those of an algebraic rewrite are
many and mostly trivial, so only the ones that matter are told.
"""

import re
from collections.abc import Iterator, Sequence

from poseidon_lab.candidates.algebra.rules import rule_table
from poseidon_lab.candidates.candidate import Candidate, Picks
from poseidon_lab.excerpts import excerpt
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.study.state import StudyState

EVERYWHERE = "all inputs"
# A choice is a cure if it lowers the mean error by this many bits, and has removed the fault if it is left with fewer
# than this many.
_CURED_BITS = 0.5
_ROUNDING_BITS = 2.0
# A sentence has room for this many steps, each of this length, and for a formula of this length.
_MAX_STEPS = 4
_STEP_LETTERS = 200
_FORMULA_LETTERS = 80
# What an identity has done, if the fault with this cause is gone.
_EFFECTS = {
    "cancellation": "no rounded numbers cancel",
    "absorption": "no small term is lost",
    "overflow": "no intermediate is too large",
    "underflow": "no intermediate is too small",
    "ill-conditioning": "no rounding error is magnified",
}
# A step of a branching rewrite begins with the number of its arm, and a repair ends with the terms that it changed.
_ARM = re.compile(r"^(arm \d+: )+")
_CHANGED_TERMS = re.compile(r": [^:]* becomes .*")


def why(state: StudyState, picks: Picks) -> str:
    """Return one sentence on what the choice does, and for a cure, on the fault that it mends."""
    if not picks:
        return "It is the kernel as written."
    action = _listed([step for pick in picks for step in _steps(pick)])
    runs = state.runs
    if runs.scoring is None or runs.scoring.metric.normwise:
        return f"It makes this change: {action}."
    before = runs.best_score(()).bits
    after = runs.best_score(picks).bits
    figures = f"takes the mean error from {before:.1f} to {after:.1f} bits"
    if after > before - _CURED_BITS:
        cost = f"{state.evaluation.cost(picks):.2f} of the baseline's predicted cost"
        return f"It has {cost}, and {figures}: {action}."

    is_one_rewrite = len(picks) == 1 and picks[0].is_algebraic and picks[0].replacement
    if is_one_rewrite and len(picks[0].name) <= _FORMULA_LETTERS:
        action += f", which gives {' '.join(picks[0].name.split())}"
    effects = [_EFFECTS[fault.cause] for fault in state.faults if fault.cause in _EFFECTS]
    if effects and after < _ROUNDING_BITS and all(map(_avoids_the_fault, picks)):
        action += f", so that {' and '.join(dict.fromkeys(effects))}"
    faults = ", and ".join(fault.text for fault in state.faults) or "small rounding errors add up or grow"
    return f"As written, {faults}; the cure {figures}: {action}."


def valid_on(state: StudyState, picks: Picks) -> str:
    """Return the conditions under which all of the choice's changes are used, or `EVERYWHERE`."""
    conditions = [test for pick in picks if pick.holds_on for test in pick.holds_on.split(" and ")]
    if guarding := state.versions.guarding:
        for name, (lo, hi) in guarding.argument_limits(picks).items():
            conditions += [f"{name} >= {lo:g}", f"{name} <= {hi:g}"]
    return " and ".join(dict.fromkeys(conditions)) or EVERYWHERE


def _avoids_the_fault(pick: Candidate) -> bool:
    """Whether it is a plain rewrite. Others keep the faulty operation, and carry more digits through it."""
    replacement = pick.replacement
    if not pick.is_algebraic or replacement is None:
        return False
    is_in_own_format = all(node.op != "cast" for node in walk(replacement.expr))
    return is_in_own_format and not any("compensate" in step for step in pick.derivation)


def _steps(pick: Candidate) -> list[str]:
    """Return what a candidate does, as clauses."""
    replacement = pick.replacement
    if pick.is_typed:
        return [f"use your rewrite {pick.name}"]
    if not pick.derivation:
        return [f"compute {pick.name}" if replacement else f"use the formats {pick.name}"]
    kept_functions = _functions(replacement.expr) if replacement else None
    steps = [told for step in pick.derivation for told in _told(step, kept_functions)]
    if replacement and pick.is_algebraic:
        own = replacement.output.type
        formats = {
            node.type for node in walk(replacement.expr) if node.op in OPERATORS and node.type is not own
        }
        steps += [f"compute in {type_.format.name}" for type_ in formats if type_]
    if steps or not replacement:
        return steps or [pick.name]
    written = replacement.subgraph.expressions[replacement.output]
    if new_functions := _functions(replacement.expr) - _functions(written):
        return [f"write the formula in terms of {' and '.join(sorted(new_functions))}"]
    return ["rearrange the formula"]


def _told(step: str, kept_functions: set[str] | None) -> Iterator[str]:
    """Yield a step of a derivation as it is told, or nothing if it is trivial.

    An identity matters if it repaired an operation, or brought in a function that is among the `kept_functions`.
    """
    step = _ARM.sub("", step)
    is_repair = bool(_CHANGED_TERMS.search(step))
    rules = [rule for section in rule_table().values() for rule in section if str(rule) in step]
    for rule in rules:
        new_functions = _functions(rule.right) - _functions(rule.left)
        if kept_functions is not None:
            new_functions &= kept_functions
        if new_functions or (is_repair and _functions(rule.right) <= (kept_functions or set())):
            yield f"write {to_infix(rule.left)} as {to_infix(rule.right)}"
    if rules or step.startswith("as written"):
        return
    step = _CHANGED_TERMS.sub("", step)
    if step.startswith("series "):
        yield f"use the {step.rpartition(', ')[0] or step}"
    elif step.startswith("branch on "):
        yield step.rpartition(", ")[0]
    elif fitted := re.match(r"(.*) on \[.*\]: ", step):
        yield f"approximate {fitted[1]}"
    else:
        yield step


def _functions(expr: Expr) -> set[str]:
    """Return the functions of the math library that an expression calls. A power counts as arithmetic."""
    operators = {node.op for node in walk(expr) if node.op in OPERATORS}
    return {op for op in operators if OPERATORS[op].is_libm_call and op != "pow"}


def _listed(steps: Sequence[str]) -> str:
    """Join the distinct steps. Those that a sentence has no room for are only counted."""
    distinct = [excerpt(step, _STEP_LETTERS) for step in dict.fromkeys(steps)]
    if len(distinct) > _MAX_STEPS + 1:
        distinct = [*distinct[:_MAX_STEPS], f"and {len(distinct) - _MAX_STEPS} more steps"]
    return "; ".join(distinct)
