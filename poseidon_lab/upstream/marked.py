"""Predicts a compile (one run of clang with Poseidon) of a kernel that has no C source, such as a Python function.

The lab prints such a kernel as C that is marked for Poseidon. Poseidon sees that C only after clang has optimized it,
which may move or merge operations. So the lab runs clang too, and works out which of clang's values is which of its
own by profiling both functions on the same points.
"""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import TypeAlias

import numpy as np

from poseidon_lab.emit.c import marked_source
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm import load_compiled
from poseidon_lab.frontends.llvm.clang import DEFAULT_FLAGS, has_clang
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import STRICT, Alloca
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.subgraphs import components
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, observed_range, sensitivity, total, with_sensitivities
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.targets.calling import as_argument
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.points import Points
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.cost_files import filed_under
from poseidon_lab.upstream.source_files import DEFAULT_PROCESSOR

# These flags keep clang from unrolling, fusing or replacing the operations that were written.
_AS_WRITTEN_FLAGS = ("-fno-unroll-loops", "-ffp-contract=off", "-fno-builtin-pow")

# A fingerprint is some statistics of the numbers that a value took in a profile. Equal values have equal ones.
_Fingerprint: TypeAlias = tuple[float, ...]
_FINGERPRINT_COLUMNS = (sweep.EXEC, sweep.MIN, sweep.MAX, sweep.SUM_VALUE)


def marked_compile(kernel: Kernel, costs: CostModel, profile: Profile, points: Points | None) -> Compile:
    """Return the compile of the kernel's printed C, as yet without subgraphs and candidates.

    Without clang, or without points to run, the lab's canonical body stands for what clang would make of the C. This
    raises if the kernel has strict operations, which C cannot mark, or if its C would allocate memory.
    """
    if any(STRICT in instr.flags for instr in kernel.body.instructions()):
        raise LabError("Poseidon could not tell the strict operations of printed C from the others")
    if any(isinstance(instr, Alloca) and instr.count is None for instr in kernel.body.instructions()):
        raise LabError(
            "the kernel has a temporary array of a run-time size, and the lab cannot number the operations of C "
            "that allocates one"
        )
    text = marked_source(kernel.body)
    if has_clang() and points is not None:
        return _compile_through_clang(kernel, text, costs, profile, points)
    # Printed C runs on the host, whichever device the prices are for.
    processor = DEFAULT_PROCESSOR if costs.is_gpu else costs.header.get("native_arch", DEFAULT_PROCESSOR)
    return Compile(
        function=kernel.canonical,
        profile=profile,
        costs=filed_under(costs, processor),
        printed=text,
        compiler_flags=(*DEFAULT_FLAGS, *_AS_WRITTEN_FLAGS, f"-march={processor}"),
    )


def _compile_through_clang(
    kernel: Kernel, text: str, costs: CostModel, study_profile: Profile, points: Points
) -> Compile:
    """Return the compile whose function is what clang makes of the printed `text`, profiled on `points`."""
    clang_kernel = _load_c(text)
    assert clang_kernel.imported
    clang_function = clang_kernel.canonical
    lab_profile = Recorder(kernel.canonical).profile([points])
    arguments = _as_c_arguments(kernel.body, clang_function, points)
    clang_profile = Recorder(clang_function).profile([arguments], clang_kernel.imported.symbol)
    counterparts = _counterparts(kernel.canonical, lab_profile, clang_function, clang_profile)

    # A sweep ranks operations by sensitivity, and Poseidon must rank them as the study did. The study profiled other
    # points, so its sensitivities replace the new ones, scaled to the new number of calls.
    scale = clang_profile.calls / study_profile.calls
    sensitivities = {
        counterpart: scale * sensitivity(study_profile, value) for value, counterpart in counterparts.items()
    }
    return Compile(
        function=clang_function,
        profile=with_sensitivities(clang_profile, sensitivities),
        costs=filed_under(costs, clang_kernel.imported.processor or DEFAULT_PROCESSOR),
        printed=text,
        compiler_flags=(*DEFAULT_FLAGS, *_AS_WRITTEN_FLAGS),
        counterparts=counterparts,
    )


def _load_c(text: str) -> Kernel:
    """Compile C source with clang, and import its marked function."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "printed.c")
        path.write_text(text, encoding="utf-8")
        return load_compiled(path, name=None, flags=(*_AS_WRITTEN_FLAGS, "-w"))


def _as_c_arguments(lab_function: Function, clang_function: Function, points: Points) -> Points:
    """Return the points as arguments of the printed C function.

    That function takes each array flat, followed by the array's extents. If there are several results, the last
    parameters are a pointer for each.
    """
    arrays: list[Array] = []
    for param in lab_function.params:
        # The first axis counts the points.
        array = points.arrays[param.name]
        arrays.append(array.reshape(len(array), -1) if param.rank else array)
        arrays += [np.array([extent]) for extent in array.shape[1:]]
    # A single result is returned and has no parameter, so the `zip` below drops its array.
    arrays += [np.zeros((1, 1))] * len(lab_function.results)
    arguments = {}
    for param, array in zip(clang_function.params, arrays):
        arguments[param.name] = np.ascontiguousarray(as_argument(param, array))
    return Points(points.count, arguments)


def _counterparts(
    lab_function: Function, lab_profile: Profile, clang_function: Function, clang_profile: Profile
) -> dict[Value, Value]:
    """Map each value of `lab_function` to the value of `clang_function` that took the same numbers, if any did.

    Both functions compute the same bits, and the profiles are of the same points. Where several of clang's values
    took the same numbers, only one with the same name as the lab's value counts.
    """
    clang_values: dict[_Fingerprint, list[Value]] = defaultdict(list)
    for value, fingerprint in _fingerprints(clang_function, clang_profile).items():
        clang_values[fingerprint].append(value)
    lab_names = unique_names(lab_function)
    clang_names = unique_names(clang_function)
    counterparts = {}
    for value, fingerprint in _fingerprints(lab_function, lab_profile).items():
        matches = clang_values[fingerprint]
        if len(matches) > 1:
            matches = [match for match in matches if clang_names[match] == lab_names[value]]
        if matches:
            counterparts[value] = matches[0]
    return counterparts


def _fingerprints(function: Function, profile: Profile) -> dict[Value, _Fingerprint]:
    """Return a fingerprint of each operation that Poseidon optimizes, and of each input of those operations.

    An input's fingerprint is only its range, since a profile records no more of it.
    """
    fingerprints: dict[Value, _Fingerprint] = {}
    for component in components(function, lambda instr: instr.has_slot):
        for value in component.inputs:
            fingerprints[value] = observed_range(profile, value)
        for instr in component.operations:
            fingerprints[instr.value] = tuple(
                total(profile, instr.value, column) for column in _FINGERPRINT_COLUMNS
            )
    return fingerprints
