"""What a user reads about a candidate, beyond its name.

A kind of change that is not named here is shown by its candidates' `kind` and `name`.
"""

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.numbering import format_of
from poseidon_lab.ir.types import F32
from poseidon_lab.views.formulas import CandidateView

# Candidates of these kinds share one unit for each value, so each is marked with its kind.
_FITTED_KINDS = ("approximation", "fused", "reciprocal")
# These kinds would say too little as the description of a unit.
_KIND_DESCRIPTIONS = {
    "product": "matrix product",
    "compensated": "compensated sum",
    "inlined": "rewrite through branches and loops",
    "full range": "full-range routines for all calls",
    "storage": "storage of arguments and results",
}
# A candidate's name may end with its formats, as in "x * y  [binary32]".
_BEFORE_FORMATS = "  ["


def view_of(candidate: Candidate) -> CandidateView:
    """Gather what `views.formulas` shows of a candidate."""
    replacement = candidate.replacement
    name, _, _ = candidate.name.partition(_BEFORE_FORMATS)
    return CandidateView(
        name=name,
        expr=replacement.expr if replacement else None,
        is_approximation=candidate.kind == "approximation",
        holds_on=candidate.holds_on,
        guard=replacement.guard if replacement else None,
        derivation=candidate.derivation or [candidate.name],
    )


def unit_description(candidate: Candidate) -> str:
    """Describe what the candidate's unit does, as in "rewrite t3 in binary32"."""
    replacement = candidate.replacement
    if replacement is None:
        return _KIND_DESCRIPTIONS.get(candidate.kind, candidate.kind)
    verb = "fit or fuse" if candidate.kind in _FITTED_KINDS else "rewrite"
    description = f"{verb} {replacement.subgraph.names[replacement.output]}"
    # Only Poseidon's rewrite units, R0, R1 and so on, imply a format by their number.
    is_upstream_rewrite = candidate.unit.startswith("R")
    if is_upstream_rewrite and format_of(candidate.unit) is F32:
        description += " in binary32"
    return description


def notes(candidate: Candidate) -> list[str]:
    """Return the few words that stand under a candidate's formula, such as "guarded"."""
    words = []
    if candidate.is_typed:
        words.append("yours")
    if candidate.kind in _FITTED_KINDS:
        words.append(candidate.kind)
    _, _, formats = candidate.name.partition(_BEFORE_FORMATS)
    if formats:
        words.append(formats.strip(" []"))
    if candidate.holds_on:
        words.append("guarded")
    if candidate.copied_rows:
        words.append("no test of the result")
    if not candidate.item:
        words.append("not exportable")
    return words
