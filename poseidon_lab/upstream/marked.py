"""A kernel that has no C source, as C that is marked for Poseidon, and what clang makes of that."""

import tempfile
from pathlib import Path

import numpy as np

from poseidon_lab.emit.c import marked_source
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm import load_compiled
from poseidon_lab.frontends.llvm.clang import DEFAULT_FLAGS, has_clang
from poseidon_lab.ir.function import STRICT, Function, Value
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.subgraphs import components
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, observed_range, sensitivity, total, with_sensitivities
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.targets.calling import as_argument
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.points import Points
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.cost_files import filed_under

# These keep the operations as they were written.
_FLAGS = ("-fno-unroll-loops", "-ffp-contract=off", "-fno-builtin-pow")
_ANY_PROCESSOR = "x86-64"


def marked_compile(kernel: Kernel, costs: CostModel, profile: Profile, points: Points | None) -> Compile:
    """Without clang, or without points to run, the lab's own body stands for what clang would make."""
    if any(STRICT in instr.flags for instr in kernel.body.instructions()):
        raise LabError("Poseidon could not tell the strict operations of printed C from the others")
    text = marked_source(kernel.body)
    flags: tuple[str, ...] = (*DEFAULT_FLAGS, *_FLAGS)
    if not has_clang() or points is None:
        processor = _ANY_PROCESSOR if costs.is_gpu else costs.header.get("native_arch", _ANY_PROCESSOR)
        flags = (*flags, f"-march={processor}")
        return Compile(None, flags, filed_under(costs, processor), kernel.canonical, profile, printed=text)
    compiled = _through_clang(text)
    assert compiled.imported
    function = compiled.canonical
    ours = Recorder(kernel.canonical).profile(iter([points]))
    arguments = _as_c_arguments(kernel.body, function, points)
    theirs = Recorder(function).profile(iter([arguments]), compiled.imported.symbol)
    counterparts = _counterparts(kernel.canonical, ours, function, theirs)
    # The study ranked its operations on other points, and the compile must rank them alike.
    scale = theirs.calls / profile.calls
    ranked = {new: scale * sensitivity(profile, old) for old, new in counterparts.items()}
    costs = filed_under(costs, compiled.imported.processor or _ANY_PROCESSOR)
    return Compile(None, flags, costs, function, with_sensitivities(theirs, ranked), counterparts, text)


def _through_clang(text: str) -> Kernel:
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "printed.c")
        draft.write_text(text, encoding="utf-8")
        return load_compiled(draft, None, (*_FLAGS, "-w"))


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


def _counterparts(
    function: Function, ours: Profile, compiled: Function, theirs: Profile
) -> dict[Value, Value]:
    """Both bodies compute the same bits on the same points, so a value is known by what it came to."""
    alike: dict[tuple[float, ...], list[Value]] = {}
    for value, mark in _marks(compiled, theirs).items():
        alike.setdefault(mark, []).append(value)
    old_names, new_names = unique_names(function), unique_names(compiled)
    found = {}
    for value, mark in _marks(function, ours).items():
        matches = alike.get(mark, [])
        if len(matches) > 1:
            matches = [match for match in matches if new_names[match] == old_names[value]]
        if matches:
            found[value] = matches[0]
    return found


def _marks(function: Function, profile: Profile) -> dict[Value, tuple[float, ...]]:
    """Of each operation that has a slot, and of each value that one reads. The latter has only its range."""
    marks: dict[Value, tuple[float, ...]] = {}
    for part in components(function, lambda instr: instr.has_slot):
        for value in part.inputs:
            marks[value] = observed_range(profile, value)
        for instr in part.operations:
            columns = (sweep.EXEC, sweep.MIN, sweep.MAX, sweep.SUM_VALUE)
            marks[instr.value] = tuple(total(profile, instr.value, column) for column in columns)
    return marks
