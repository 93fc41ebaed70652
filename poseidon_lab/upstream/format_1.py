"""What it takes to read an export of format 1, which an earlier release of the lab wrote."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

from poseidon_lab.files import user_path
from poseidon_lab.frontends.llvm import readings_of_format_1
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.subgraphs import Subgraph, inputs_of, subgraphs
from poseidon_lab.upstream.herbie_syntax import variable_names
from poseidon_lab.upstream.manifest import MANIFEST, is_folder
from poseidon_lab.upstream.reports import read_json


def kernel_of_format_1(kernel: Kernel, given: str | PathLike[str]) -> Kernel | None:
    """Return the kernel that an export of format 1 was made from, if it is another reading of `kernel`'s file.

    The release that wrote format 1 compiled some files to other operations. `given` is what the user passed to
    `study.apply`. The result is None for anything but such an export.
    """
    if not is_folder(given) or not kernel.imported or not kernel.imported.file.exists():
        return None
    manifest = read_json(user_path(given) / MANIFEST)
    if not isinstance(manifest, dict) or manifest.get("format") != 1:
        return None
    exported_hash = manifest.get("canonical_hash")
    if exported_hash is None or exported_hash == kernel.canonical_hash:
        return None
    for reading in readings_of_format_1(kernel.imported):
        if reading.canonical_hash == exported_hash:
            return reading
    return None


def variables_of_format_1(function: Function, partition: Sequence[Subgraph]) -> dict[str, str]:
    """Return the lab's name for each of the variables v0, v1, ... as format 1 counted them.

    It listed the inputs of a subgraph that was split off in the order of the subgraph that it came from.
    """
    in_unsplit_order = [instr for subgraph in subgraphs(function) for instr in subgraph.operations]
    reordered = []
    for subgraph in partition:
        operations = [instr for instr in in_unsplit_order if instr.value in subgraph.members]
        reordered.append(replace(subgraph, inputs=inputs_of(operations)))
    return {variable: name for name, variable in variable_names(reordered).items()}
