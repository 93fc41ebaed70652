"""A kernel that has no C source, as C that is marked for Poseidon and numbered as clang will leave it."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from poseidon_lab.backends.calling import as_argument
from poseidon_lab.backends.points import Points
from poseidon_lab.backends.printers.c import marked_source
from poseidon_lab.candidates.numbering import rewrite_units
from poseidon_lab.candidates.precision import precision_candidates
from poseidon_lab.candidates.units import Candidate, Retyping
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm import load_compiled
from poseidon_lab.frontends.llvm.clang import DEFAULT_FLAGS, has_clang
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import substitute, var, walk
from poseidon_lab.ir.function import STRICT, Function, Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import EMULATED, Array
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, observed_range, total
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.study.bench import Bench
from poseidon_lab.upstream.export import Compile

# These keep the operations as they were written.
_FLAGS = ("-fno-unroll-loops", "-ffp-contract=off", "-fno-builtin-pow")


def marked_compile(bench: Bench, picks: Sequence[Candidate], source: Path) -> tuple[Compile, str, bool]:
    """The compile, the text of `source`, and whether clang was there to say what it makes of that text."""
    kernel, subgraphs = bench.domain.kernel, bench.parts.subgraphs
    if any(STRICT in instr.flags for instr in kernel.body.instructions()):
        raise LabError("Poseidon could not tell the strict operations of printed C from the others.")
    text, flags = marked_source(kernel.body), (*DEFAULT_FLAGS, *_FLAGS)
    if not has_clang() or bench.scoring is None:
        processor = bench.pricer.costs.header.get("native_arch", "x86-64")
        return (
            Compile(
                source, (*flags, f"-march={processor}"), processor, subgraphs, bench.pricer.profile, picks
            ),
            text,
            False,
        )
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, source.name)).write_text(text, encoding="utf-8")
        compiled = load_compiled(draft, None, _FLAGS)
    assert compiled.imported
    points, function = bench.scoring.sample.points, compiled.canonical
    ours = Recorder(kernel.canonical).profile(iter([points]))
    theirs = Recorder(function).profile(
        iter([_as_c_arguments(kernel.body, function, points)]), compiled.imported.symbol
    )
    parts = bench.options.parts(function, theirs).subgraphs
    carried = [_carried_over(pick, ours, theirs, parts, bench) for pick in picks]
    return Compile(source, flags, compiled.imported.processor or "x86-64", parts, theirs, carried), text, True


def _as_c_arguments(written: Function, compiled: Function, points: Points) -> Points:
    """Printed C takes each array flat, with its extents, and then a pointer for each of several results."""
    arrays: list[Array] = []
    for param in written.params:
        array = points.arrays[param.name]
        arrays += [
            array.reshape(len(array), -1) if param.rank else array,
            *(np.array([n]) for n in array.shape[1:]),
        ]
    arrays += [np.zeros((1, 1))] * len(written.results)
    return Points(
        points.count,
        {p.name: np.ascontiguousarray(as_argument(p, a)) for p, a in zip(compiled.params, arrays)},
    )


def _carried_over(
    pick: Candidate, ours: Profile, theirs: Profile, parts: Sequence[Subgraph], bench: Bench
) -> Candidate:
    """Both bodies compute the same bits on the same points, so a value is known by what it came to."""

    def mark(profile: Profile, value: Value) -> list[float]:
        return [total(profile, value, column) for column in (sweep.EXEC, sweep.MIN, sweep.MAX)]

    change = pick.change
    assert isinstance(change, Replacement | Retyping)
    if isinstance(change, Retyping) and EMULATED.keys() & change.formats.values():
        raise LabError(f"Poseidon offers {pick.name} only in a CUDA kernel. Load the kernel from a .cu file.")
    wanted = mark(ours, change.output if isinstance(change, Replacement) else change.subgraph.outputs[0])
    for index, part in enumerate(parts):
        for output in (output for output in part.outputs if mark(theirs, output) == wanted):
            if isinstance(change, Retyping):
                sweeps = precision_candidates(
                    index, part, theirs, bench.pricer.costs, bench.options.sweeps(bench.pricer.costs)
                )
                whole = len(part.outputs) == len(change.subgraph.outputs)
                if same := next(
                    (candidate for candidate in sweeps if whole and candidate.name == pick.name), None
                ):
                    return same
                continue
            units = rewrite_units(parts, [], theirs, iter(lambda: "L", None))[part, output]
            unit, renaming = list(units.values())[int(pick.unit[1:]) % 2], {}
            for value in change.subgraph.inputs:
                name, ends = change.subgraph.names[value], observed_range(ours, value)
                alike = [part.names[other] for other in part.inputs if observed_range(theirs, other) == ends]
                if name in alike or len(alike) == 1:
                    renaming[var(name, value.type)] = var(name if name in alike else alike[0], value.type)
            if unit != "L" and all(node in renaming for node in walk(change.expr) if node.op == "var"):
                moved = Replacement(part, output, substitute(change.expr, renaming))
                return replace(pick, unit=unit, item=f"{unit}_0", change=moved)
    raise LabError(
        f"clang rearranges the code of {pick.unit}, so Poseidon would not see that unit. "
        "Save study.baseline.source('c') to a file, load it, and choose there."
    )
