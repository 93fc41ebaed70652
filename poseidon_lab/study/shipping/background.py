"""What the printers are told about a choice beyond its code: the user's own words, and which functions were fitted."""

import re
from collections.abc import Iterator

from poseidon_lab.candidates.candidate import Candidate, Picks
from poseidon_lab.emit.tidying.preparing import Background
from poseidon_lab.emit.tidying.sampling import Fitted
from poseidon_lab.frontends.commentary import commentary_of
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, call, substitute, var, variables, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Const
from poseidon_lab.study.state import StudyState

# This is how a candidate's derivation describes the fit of a function of one variable.
_FIT_STEP = re.compile(
    r"(?P<subject>.+) on \[(?P<lo>[^,]+), (?P<hi>[^\]]+)\]: (?P<how>.+), with a mean relative error"
)
# No variable of a kernel has this name.
_OPERAND = var("(operand)")


def background_for(state: StudyState, picks: Picks) -> Background:
    kernel = state.request.kernel
    instrs = [*kernel.body.instructions(), *kernel.canonical.instructions()]
    own_numbers = frozenset(
        abs(arg.value) for instr in instrs for arg in instr.args if isinstance(arg, Const)
    )
    fits = dict.fromkeys(fitted for pick in picks for fitted in _fits(pick))
    return Background(commentary_of(kernel), own_numbers, list(fits))


def _fits(pick: Candidate) -> Iterator[Fitted]:
    """Yield the functions of one variable that the candidate's derivation says were fitted."""
    for step in pick.derivation:
        match = _FIT_STEP.match(step)
        if not match or "] by [" in step:
            continue
        subject = match["subject"]
        op = subject.partition("(")[0]
        # A candidate's name spells out a subexpression only if it was fitted as a whole.
        if f"{subject}: {match['how']}" in pick.name:
            name = "fitted_term"
            formula = _as_function(subject, pick)
        else:
            name = f"fitted_{op}"
            formula = call(op, var("x")) if op in OPERATORS and OPERATORS[op].arity == 1 else None
        if formula:
            purpose = (
                f"Approximate {to_infix(formula)} for x in [{match['lo']}, {match['hi']}]: {match['how']}."
            )
            yield Fitted(name, purpose, formula, float(match["lo"]), float(match["hi"]))


def _as_function(subject: str, pick: Candidate) -> Expr | None:
    """Return the subexpression with this text, with x for the innermost part on which alone it depends."""
    replacement = pick.replacement
    for node in walk(replacement.subgraph.expressions[replacement.output]) if replacement else ():
        if node.args and to_infix(node) == subject:
            for part in walk(*node.args):
                formula = substitute(node, {part: _OPERAND})
                if variables(formula) == [_OPERAND.value]:
                    return substitute(formula, {_OPERAND: var("x")})
    return None
