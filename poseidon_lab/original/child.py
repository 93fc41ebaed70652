"""A script that runs LLVM IR on given arrays. It has a process of its own, since native code may crash or hang.

    python child.py JOB ANSWERS

It imports nothing of the lab, so that it starts quickly.
"""

import ctypes
import pickle
import sys
from pathlib import Path
from typing import Any

# Enough for any vector type.
_ALIGNMENT = 64


def _compiled(text: str, entry: str, variables: dict[str, int]) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=0, jit=True
    )
    module = llvm.parse_assembly(text)
    module.triple = machine.triple
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry:
            value.linkage = "internal"
    manager = llvm.create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    manager.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    for name, address in variables.items():
        llvm.add_symbol(name, address)
    # Making an engine lets LLVM find the symbols of this process.
    engine = llvm.create_mcjit_compiler(module, machine)
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and not llvm.address_of_symbol(value.name):
            # What is left of other files lies on paths that fail, and no point takes those.
            llvm.add_symbol(value.name, llvm.address_of_symbol("abort"))
    engine.finalize_object()
    return engine


def main(job_file: str, answers_file: str) -> None:
    text, entry, variables, points = pickle.loads(Path(job_file).read_bytes())
    sizes = [len(array) for array in points[0]]
    memory = [ctypes.create_string_buffer(size + 2 * _ALIGNMENT) for size in sizes]
    addresses = [-(-ctypes.addressof(own) // _ALIGNMENT) * _ALIGNMENT for own in memory]
    engine = _compiled(text, entry, {name: addresses[slot] for name, slot in variables.items()})
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address(entry))
    with open(answers_file, "wb", buffering=0) as answers:
        for arrays in points:
            for address, array in zip(addresses, arrays):
                ctypes.memmove(address, array, len(array))
            run((ctypes.c_void_p * len(addresses))(*addresses))
            answers.write(b"".join(map(ctypes.string_at, addresses, sizes)))


if __name__ == "__main__":
    main(*sys.argv[1:])
