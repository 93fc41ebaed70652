"""What it takes to read an export of format 1, which an earlier release of the lab wrote."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

from poseidon_lab.files import user_path
from poseidon_lab.frontends.llvm import other_reading_of_loops, readings_of_format_1
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.subgraphs import Subgraph, inputs_of, subgraphs
from poseidon_lab.upstream.herbie_syntax import variable_names
from poseidon_lab.upstream.manifest import MANIFEST, is_folder
from poseidon_lab.upstream.reports import read_json


def kernel_of_export(kernel: Kernel, given: str | PathLike[str]) -> Kernel | None:
    """Return the kernel as it was read from its file for the export `given`, if that is another reading.

    The release that wrote exports of format 1 translated some files to other operations, and loops are read with
    clang's unrolling or without it. The hash in the export then differs from `kernel`'s. `given` is what the user
    passed to `study.apply`. The result is None if it is no export, matches `kernel` as it is, or matches no reading.
    """
    if not is_folder(given) or not kernel.imported or not kernel.imported.file.exists():
        return None
    manifest = read_json(user_path(given) / MANIFEST)
    if not isinstance(manifest, dict):
        return None
    exported_hash = manifest.get("canonical_hash")
    if exported_hash is None or exported_hash == kernel.canonical_hash:
        return None
    is_of_format_1 = manifest.get("format") == 1
    readings = (
        readings_of_format_1(kernel.imported) if is_of_format_1 else [other_reading_of_loops(kernel.imported)]
    )
    for reading in readings:
        if reading and reading.canonical_hash == exported_hash:
            return reading
    return None


def variables_of_format_1(function: Function, partition: Sequence[Subgraph]) -> dict[str, str]:
    """Return the lab's name for each of Poseidon's variables v0, v1, ... as an export of format 1 numbered them.

    Where a subgraph was split, format 1 ordered each part's inputs by the operations of the whole subgraph.
    """
    in_unsplit_order = [instr for subgraph in subgraphs(function) for instr in subgraph.operations]
    reordered = []
    for subgraph in partition:
        operations = [instr for instr in in_unsplit_order if instr.value in subgraph.members]
        reordered.append(replace(subgraph, inputs=inputs_of(operations)))
    return {variable: name for name, variable in variable_names(reordered).items()}
