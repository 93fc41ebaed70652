"""The source of a choice whose kernel came from C, as the user's own text with the changes in it."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm.clang import DEFAULT_FLAGS
from poseidon_lab.frontends.llvm.loader import kernel_of, parse_file
from poseidon_lab.ir import naming
from poseidon_lab.ir.function import Function
from poseidon_lab.patches.c.draft import Draft
from poseidon_lab.patches.c.new_body import new_body
from poseidon_lab.patches.c.overlap import pairs_that_may_overlap
from poseidon_lab.patches.c.source import Source, has_source, read_source
from poseidon_lab.patches.c.splicing import spliced
from poseidon_lab.patches.c.standalone import standalone
from poseidon_lab.patches.c.tokens import CannotPatch
from poseidon_lab.study.shipping.background import background_for
from poseidon_lab.study.shipping.c_patching import may_fix_globals, printable, require_same_signature
from poseidon_lab.study.shipping.c_trials import Trials
from poseidon_lab.study.shipping.notes import notes_for
from poseidon_lab.study.state import StudyState

# The header of printed C asks for these.
_FLAGS = ("-ffp-contract=off", "-fno-builtin-pow", "-w")
_NOTE = "// For the measured bits, compile with -ffp-contract=off -fno-builtin-pow and without -ffast-math."
_CUDA_NOTE = "// For the measured bits, compile with --fmad=false and without --use_fast_math."
_INT_BYTES = 4
_HINT = 'For your own signature and text, use source("c", own_signature=True) or --own-signature.'


@dataclass(frozen=True)
class OwnSource:
    text: str
    # Whether it can be called as the lab's own C can, and gives the same bits outside the ranges too.
    is_as_released: bool
    build_note: str
    is_spliced: bool


def printed(state: StudyState, picks: Picks, language: str, guard: bool, own_signature: bool) -> str | None:
    """Return the user's own text if it was asked for, or can stand in for the lab's C. Otherwise return None."""
    if own_signature:
        if language not in ("c", "cuda") or not guard:
            raise LabError('own_signature goes with the language "c" or "cuda", and with the guards.')
        return _headed(state, picks, _cached(state, picks))
    if language != "c" or not guard or not _may_be_as_released(state):
        return None
    try:
        own = _cached(state, picks)
    except LabError:
        return None
    return _headed(state, picks, own) if own.is_as_released else None


def hint(state: StudyState, language: str) -> list[str]:
    """Return the line for the header of the lab's own C that says how to get the user's, if there is such a thing."""
    return [_HINT] if language == "c" and has_source(state.request.kernel) else []


def _headed(state: StudyState, picks: Picks, own: OwnSource) -> str:
    header = [f"// {line}" for line in notes_for(state, picks, is_spliced=own.is_spliced).lines()]
    return "\n".join([*header, own.build_note, "", own.text])


def _may_be_as_released(state: StudyState) -> bool:
    """Whether the kernel is a C function of numbers with one result, which is all that shows without its file."""
    kernel = state.request.kernel
    if not kernel.imported or kernel.imported.file.suffix != ".c":
        return False
    return len(kernel.body.results) == 1 and not any(param.rank for param in kernel.body.params)


def _cached(state: StudyState, picks: Picks) -> OwnSource:
    """Return the user's function with the picks, or raise a LabError that says why there is none."""
    kernel = state.request.kernel
    if not has_source(kernel):
        raise LabError(
            f"own_signature is for a kernel from a C, C++ or CUDA file, which {kernel.name} is not."
        )
    if picks not in state.own_sources:
        try:
            state.own_sources[picks] = _own_source(state, picks)
        except CannotPatch as reason:
            state.own_sources[picks] = (
                f"{kernel.name} cannot be printed with its own signature, since {reason}."
            )
    found = state.own_sources[picks]
    if not isinstance(found, OwnSource):
        raise LabError(str(found))
    return found


def _own_source(state: StudyState, picks: Picks) -> OwnSource:
    require_same_signature(picks)
    source = read_source(state.request.kernel)
    trials = Trials(state, picks)
    is_callable_alike = _may_be_as_released(state) and _is_called_as_released(
        source, state.request.kernel.name
    )
    reason = CannotPatch("its text does not give the bits of the choice")
    for function, write in _ways(state, picks, source):
        try:
            draft = write(printable(function))
            trial = trials.run_body(_read_alone(source, standalone(draft.for_trial)), like=function)
        except CannotPatch as failure:
            reason = failure
            continue
        if trial.has_same_bits and (trial.has_same_bits_outside or not is_callable_alike):
            note = _CUDA_NOTE if source.language == "cuda" else _NOTE
            return OwnSource(standalone(draft), is_callable_alike, note, draft.is_spliced)
    raise reason


def _ways(
    state: StudyState, picks: Picks, source: Source
) -> Iterator[tuple[Function, Callable[[Function], Draft]]]:
    local = state.versions.without_restart(picks)
    background = background_for(state, picks)
    fixes_globals = may_fix_globals(source, picks)
    if local and not fixes_globals:
        yield local, partial(spliced, source, background=background, spells_fma=True)
    # The user's own statements give the JIT's bits only where clang fused nothing, but they suit any pointers.
    keeps_original = bool(pairs_that_may_overlap(source))
    as_body = partial(
        new_body, source, background=background, keeps_original=keeps_original, fixes_globals=fixes_globals
    )
    yield state.versions.function(picks), as_body


def _is_called_as_released(source: Source, name: str) -> bool:
    """Whether other files can call the function by the printed name, with doubles, floats and whole numbers."""
    reading = source.reading
    head = source.text.names(range(source.outer.start, source.body.run.start))
    has_prototype = source.text[source.body.run.start - 1] != ";"
    is_exported = head.isdisjoint(["static", "inline"]) and reading.name == naming.function_name(name)
    takes_numbers = all(each.is_number and each.size >= _INT_BYTES for each in reading.parameters.values())
    return has_prototype and is_exported and takes_numbers and reading.result_type.kind == "float"


def _read_alone(source: Source, text: str) -> Function:
    """Return the kernel of a text that stands in a folder of its own."""
    imported = source.imported
    standards = [flag for flag in imported.flags if flag.startswith("-std=")]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, imported.file.name)
        path.write_text(text, encoding="utf-8")
        try:
            parsed = parse_file(path, imported.symbol, (*DEFAULT_FLAGS, *standards, *_FLAGS))
            return kernel_of(parsed, (), imported.launch).body
        except LabError as error:
            raise CannotPatch(f"its text does not compile alone ({str(error).splitlines()[0]})") from None
