"""What a choice changes in the user's statements, for the patches of any language."""

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.patches.changes import Changes, NotLocal
from poseidon_lab.study.state import StudyState


def local_changes(
    state: StudyState, picks: Picks, *, as_formulas: bool = False, fuses: bool = True
) -> Changes:
    """Compare the choice with the canonical body. Raise NotLocal if it is more than new expressions for some values.

    A variable has one value, so a comparison or a rounding reads the new value too. That is allowed only if the choice
    is more accurate than the code as written. With `as_formulas`, the choice has no primitives, and without `fuses`
    no fma that it might do without.
    """
    versions = state.versions
    if (
        versions.guarding
        and versions.guarding.decisions_reached(picks)
        and not is_more_accurate(state, picks)
    ):
        raise NotLocal("a comparison or a rounding must still read the value as written")
    written = versions.local(())
    chosen = emulated(versions.local(picks))
    if as_formulas:
        chosen = spelled_out(chosen)
    if not fuses and not _recovers_rounding_errors(chosen):
        chosen = _without_new_fma(chosen, written)
    return Changes(written, chosen)


def _recovers_rounding_errors(function: Function) -> bool:
    """Whether the function has fma(a, b, -(a * b)), which as a product and a sum would only give 0."""
    for instr in function.instructions():
        negation = function.definition_of(instr.args[2]) if instr.op == "fma" else None
        product = function.definition_of(negation.args[0]) if negation and negation.op == "neg" else None
        if product and product.op == "mul" and set(product.args) == set(instr.args[:2]):
            return True
    return False


def _without_new_fma(chosen: Function, written: Function) -> Function:
    builder = Builder.extending(chosen)

    def split(instr: Instr) -> list[Instr]:
        is_as_written = instr.result in written.definition and written.definition[instr.value].op == "fma"
        if instr.op != "fma" or is_as_written:
            return [instr]
        *factors, addend = instr.args
        product = Operation("mul", tuple(factors), builder.value(instr.value.type))
        return [product, Operation("add", (product.value, addend), instr.value)]

    return chosen.map_instructions(split)


def is_more_accurate(state: StudyState, picks: Picks) -> bool:
    runs = state.runs
    return bool(runs.scoring) and runs.best_score(picks).bits < runs.best_score(()).bits
