"""A script that runs LLVM IR on given arrays. It has a process of its own, since native code may crash or hang.

    python child.py JOB ANSWERS

JOB is a pickled dict with the keys `text`, `entry`, `globals` and `points`. The first three are the fields of a
`Driver`. Each point is a list with the bytes of every array that the entry function takes. After each call, the
bytes of those arrays are appended to ANSWERS, so the answers so far survive a crash.

The script imports nothing of the lab, so that it starts quickly.
"""

import ctypes
import pickle
import sys
from pathlib import Path
from typing import Any

# This many bytes are enough for any vector type.
_ALIGNMENT = 64


def main(job_file: str, answers_file: str) -> None:
    """Compile the job's LLVM text, call it at each point, and append the arrays to `answers_file` after each call."""
    job = pickle.loads(Path(job_file).read_bytes())
    sizes = [len(array) for array in job["points"][0]]
    # Each buffer has room to align its start, and some to spare past its end.
    buffers = [ctypes.create_string_buffer(size + 2 * _ALIGNMENT) for size in sizes]
    addresses = [_aligned(ctypes.addressof(buffer)) for buffer in buffers]
    global_addresses = {name: addresses[position] for name, position in job["globals"].items()}
    engine = _compile(job["text"], job["entry"], global_addresses)
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address(job["entry"]))
    with open(answers_file, "wb", buffering=0) as answers:
        for arrays in job["points"]:
            for address, array in zip(addresses, arrays):
                ctypes.memmove(address, array, len(array))
            run((ctypes.c_void_p * len(addresses))(*addresses))
            answers.write(b"".join(map(ctypes.string_at, addresses, sizes)))


def _aligned(address: int) -> int:
    """Round the address up to a multiple of the alignment."""
    return address + (-address) % _ALIGNMENT


def _compile(text: str, entry: str, global_addresses: dict[str, int]) -> Any:
    """Compile what `entry` needs of the LLVM text, without optimizing, and return the engine that holds the code."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=0, jit=True
    )
    module = llvm.parse_assembly(text)
    module.triple = machine.triple
    # An older clang writes another layout for the same machine, which the engine would refuse.
    module.data_layout = str(machine.target_data)
    _remove_unreachable(module, entry, machine)
    for name, address in global_addresses.items():
        llvm.add_symbol(name, address)
    # Making an engine lets LLVM find the symbols of this process.
    engine = llvm.create_mcjit_compiler(module, machine)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.is_declaration and not llvm.address_of_symbol(symbol.name):
            # A symbol from another file is needed only on paths that fail, which no point takes.
            llvm.add_symbol(symbol.name, llvm.address_of_symbol("abort"))
    engine.finalize_object()
    return engine


def _remove_unreachable(module: Any, entry: str, machine: Any) -> None:
    """Delete the module's functions and variables that `entry` does not use, by making them private to it."""
    import llvmlite.binding as llvm

    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry:
            symbol.linkage = "internal"
    manager = llvm.create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
