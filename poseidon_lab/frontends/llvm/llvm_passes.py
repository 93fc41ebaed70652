"""Verifies LLVM IR, runs LLVM's own passes on it, and prints it in the layout that the lab parses."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.frontends.llvm.versions import refuse_newer_bitcode, version_advice

if TYPE_CHECKING:
    from llvmlite.binding import ContextRef, ModuleRef

# Upstream starts with these passes. They change no computed bit, so the lab also runs them on the body as written.
PREPARING_PASSES = ("lower_invoke", "sroa", "sroa", "simplify_cfg")
# LLVM's verifier can quote whole functions. This is about a screen of its message.
_MAX_ERROR_LENGTH = 2000


def run_passes(ir: str | bytes, origin: str, passes: Sequence[str], only: str | None = None) -> str:
    """Return the text of `ir`, which is text or bitcode, after `passes` have run on it. Raise if it is invalid.

    The passes run on the function named `only`, or else on every function. `origin` names the file in errors.
    """
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    machine = llvm.Target.from_default_triple().create_target_machine()
    with (
        llvm.create_context() as context,
        _verified_module(ir, origin, context) as module,
        llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)) as builder,
    ):
        for function in module.functions:
            is_wanted = only is None or function.name == only
            if function.is_declaration or not is_wanted:
                continue
            with llvm.create_new_function_pass_manager() as manager:
                for name in passes:
                    getattr(manager, f"add_{name}_pass")()
                manager.run(function, builder)
        return str(module)


def _verified_module(ir: str | bytes, origin: str, context: "ContextRef") -> "ModuleRef":
    """Parse and verify text or bitcode, and turn LLVM's complaints into a `LabError`."""
    import llvmlite.binding as llvm

    text = ir if isinstance(ir, str) else ""
    try:
        if isinstance(ir, bytes):
            refuse_newer_bitcode(ir, origin)
            with llvm.parse_bitcode(ir, context) as decoded:
                text = str(decoded)
        module = llvm.parse_assembly(_optimizable_here(text), context)
        module.verify()
    except RuntimeError as error:
        detail = str(error).replace("<string>:", "line ").removeprefix("LLVM IR parsing error").strip()
        raise LabError(
            f"{origin} is not valid LLVM IR: {excerpt(detail, _MAX_ERROR_LENGTH)}{version_advice(text)}"
        ) from None
    return module


def _optimizable_here(text: str) -> str:
    """Disable the function attributes that would keep the passes from running on this machine."""
    # At -O0, clang tells every pass to skip every function.
    text = re.sub(r"(?m)^(attributes .*) optnone\b", r"\1", text)
    # This machine's LLVM may know nothing of the module's processor. Under another name the attributes are ignored,
    # but `loader` can still read them.
    return re.sub(r'"(target-cpu|target-features|tune-cpu)"=', r'"their-\1"=', text)
