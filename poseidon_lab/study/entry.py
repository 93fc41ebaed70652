"""The first stage of `explore`: the user's code becomes a kernel with inputs, and is held against the original."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from poseidon_lab.calls import reading
from poseidon_lab.calls.call import Call, calls_in
from poseidon_lab.calls.named_inputs import read_named
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.pausing import originals_only, undecorated
from poseidon_lab.calls.surrogates.choosing import stand_in_for
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import pointing_to_calls, read_kernel
from poseidon_lab.inputs.domain import Domain, bind
from poseidon_lab.ir import cfg
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.original.check import check_against_original
from poseidon_lab.study import arguments
from poseidon_lab.study.calls import specs_for
from poseidon_lab.targets.simd import has_elementwise_shape

# An array of this many elements fills a few vectors, so that a loop over it gains by SIMD code.
_LONG_ARRAY = 32
_CHECKED_ONLY_ON_WINDOWS = (
    "The original was run beside the baseline only on windows, since the call took too long."
)
# A study with one of these remarks has an original that takes many seconds, or longer.
ORIGINAL_IS_SLOW = (reading.TOOK_TOO_LONG, _CHECKED_ONLY_ON_WINDOWS)


@dataclass(frozen=True)
class Entry:
    domain: Domain
    # These are sentences on the original and its calls, for `study.remarks`.
    remarks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@originals_only()
def enter(
    source: Any,
    inputs: Any,
    where: Callable[..., Any] | None,
    launch: Any,
    seed: int,
    *,
    for_simd: bool = False,
    warns_of_constants: bool = True,
) -> Entry:
    """Return the kernel with its inputs, or raise a LabError.

    Calls go to the partial evaluator. Inputs by name go to the front end of the source's language, and if that
    refuses a Python function, to the partial evaluator too. With `for_simd`, compiled code that loops over long arrays
    is read again without clang's unrolling.
    """
    if isinstance(source, Call):
        raise LabError(
            "The function comes first, and then its arguments: lab.explore(function, lab.call(x, y))."
        )
    calls = calls_in(inputs)
    if calls and (function := python_function(source)):
        made = reading.read_calls(function, calls, seed)
        arguments.launched(made.kernel, launch, needed=True)
        return _from_reading(made, where, seed, warns_of_constants=warns_of_constants)
    try:
        kernel = arguments.launched(read_kernel(source), launch, needed=True)
        if calls:
            inputs = specs_for(kernel, calls, seed)
        domain = bind(kernel, inputs, where)
        if for_simd and (plain := _read_for_simd(domain)):
            domain = bind(plain, inputs, where)
        return _checked(domain, seed)
    except LabError as refusal:
        # A Kernel is a reading that the user holds, and the study is of that one.
        is_python_source = refusal.function is not None and not isinstance(source, Kernel)
        if not is_python_source or inputs is None or launch is not None:
            with pointing_to_calls():
                raise
        try:
            made = read_named(refusal.function, inputs, seed)
            return _from_reading(made, where, seed, warns_of_constants=False)
        except LabError as second:
            raise LabError(f"{second}\nReading it without example calls fails too. {refusal}") from None


def _read_for_simd(domain: Domain) -> Kernel | None:
    """Return the kernel with its loops as written, if clang compiled it and it loops over long arrays."""
    kernel = domain.kernel
    if not kernel.imported or not kernel.imported.for_simd:
        return None
    longest = max(math.prod(domain.real_shape(name)) for name in domain.sources) if domain.sources else 0
    if longest < _LONG_ARRAY or not cfg.loops(kernel.body) or has_elementwise_shape(kernel.body):
        return None
    plain = kernel.imported.for_simd()
    if plain is None or plain.arguments != kernel.arguments:
        return None
    return replace(plain, name=kernel.name, precondition=kernel.precondition)


def python_function(source: Any) -> Any:
    """Return the Python callable that a source is or defines, or None if it is in another language."""
    if isinstance(source, Kernel):
        return source.python
    if callable(source) and not type(source).__module__.startswith("sympy."):
        return undecorated(source)
    if not isinstance(source, str | PathLike):
        return None
    try:
        return read_kernel(source).python
    except LabError as refusal:
        if refusal.function is None:
            raise
        return refusal.function


def _from_reading(
    made: reading.Reading, where: Callable[..., Any] | None, seed: int, *, warns_of_constants: bool
) -> Entry:
    """Check a kernel that was made from calls, and return the domain to explore with what is to be said of it."""
    of_check = reading.check_calls(made)
    domain, left_out = reading.domain_of(made, where, seed)
    domain, explored = stand_in_for(domain, seed)
    if domain.surrogate:
        if windows_unchecked := reading.check_domain(domain, seed):
            of_check = windows_unchecked
        elif of_check == reading.TOOK_TOO_LONG:
            of_check = _CHECKED_ONLY_ON_WINDOWS
    warnings = list(made.warnings)
    if warns_of_constants:
        warnings.append(reading.doubt_about_constants(domain))
    remarks = [*made.remarks, *warnings, *left_out, explored, of_check]
    return Entry(domain, tuple(filter(None, remarks)), tuple(filter(None, warnings)))


def _checked(domain: Domain, seed: int) -> Entry:
    """Run the user's function beside the kernel. Return the domain of the reading that agrees, and any remark."""
    warnings = [arguments.doubt_about_lists(domain)]
    explored = ""
    if origin_of(domain.kernel):
        domain, explored = stand_in_for(domain, seed)
        remark = reading.check_domain(domain, seed, at_full_size=True)
    else:
        verdict = check_against_original(domain, seed)
        remark = verdict.remark
        domain = replace(domain, kernel=verdict.kernel or domain.kernel)
        if verdict.warns:
            warnings.append(remark)
    return Entry(domain, tuple(filter(None, [explored, remark])), tuple(filter(None, warnings)))
