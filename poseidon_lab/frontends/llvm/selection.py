"""Which function of a module is the kernel, and whether it runs on a GPU's threads."""

import re

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm.mangling import plain_names, scope_names
from poseidon_lab.frontends.llvm.module import Module
from poseidon_lab.frontends.llvm.syntax import NAME
from poseidon_lab.frontends.llvm.threads import READ_REGISTER
from poseidon_lab.frontends.picking import SeveralKernels, pick

_MISSING_FUNCTION_HINT = (
    " A static, inline or template function is there only if it is marked, or was not inlined."
)


def kernel_symbol(module: Module, name: str | None) -> str:
    """Return the symbol of the function called `name`, or without a name, of the one likely kernel.

    If no function has that name, a class or a namespace of that name with exactly one function selects that function.
    In every other case this raises an error that helps to choose.
    """
    symbols = _likely_kernels(module) if name is None else list(module.functions)
    try:
        return pick([(plain_names(symbol), symbol) for symbol in symbols], name, module.origin)
    except SeveralKernels:
        # Callers catch this kind of `LabError` by its type, so it must pass unchanged.
        raise
    except LabError as error:
        overloads = [symbol.strip('@"') for symbol in symbols if name in plain_names(symbol)]
        if overloads:
            raise LabError(f"{name} is overloaded. Pick one by its symbol: {', '.join(overloads)}.") from None
        members = [symbol for symbol in symbols if name in scope_names(symbol)]
        if len(members) == 1:
            return members[0]
        hint = _MISSING_FUNCTION_HINT if name or not symbols else ""
        raise LabError(f"{error}{hint}") from None


def _likely_kernels(module: Module) -> list[str]:
    """Return the marked functions, else the CUDA kernels, else the exported functions that no other calls.

    If each exported function is called by one, all of them are returned.
    """
    if marked := module.marked():
        return marked
    if cuda_kernels := [symbol for symbol in module.functions if _is_cuda_kernel(module, symbol)]:
        return cuda_kernels
    exported = _exported_functions(module)
    bodies = [module.functions[symbol].body for symbol in exported]
    uncalled = [symbol for symbol in exported if not any(f"{symbol}(" in body for body in bodies)]
    return uncalled or exported


def _exported_functions(module: Module) -> list[str]:
    """Return the functions, apart from main, that are neither static nor inline."""
    exported = [
        function
        for function in module.functions.values()
        if function.symbol != "@main" and not re.search(r"internal|linkonce|available", function.head)
    ]
    # An explicit instantiation of a template is weak. It counts only where there is no ordinary function.
    ordinary = [function for function in exported if "weak" not in function.head]
    return [function.symbol for function in ordinary or exported]


def _is_cuda_kernel(module: Module, symbol: str) -> bool:
    """Say whether the function is `__global__`. Older versions of clang record that in metadata."""
    return "ptx_kernel" in module.functions[symbol].head or f'{symbol}, !"kernel"' in module.text


def needs_launch(module: Module, symbol: str) -> bool:
    """Say whether the function is a CUDA kernel, or asks, perhaps in a callee, which thread it runs on."""
    reached = {symbol}
    pending = [symbol]
    while pending:
        body = module.functions[pending.pop()].body
        for callee in re.findall(rf"(@{NAME})\(", body):
            if callee.startswith(f"@{READ_REGISTER}"):
                return True
            if callee in module.functions and callee not in reached:
                reached.add(callee)
                pending.append(callee)
    return _is_cuda_kernel(module, symbol)
