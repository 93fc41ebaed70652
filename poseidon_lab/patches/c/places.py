"""Spells the kernel's scalars and array elements in terms of the user's parameters and globals."""

from collections.abc import Callable

from poseidon_lab.frontends.llvm.llvm_types import scalar_type
from poseidon_lab.frontends.llvm.rereading import Place
from poseidon_lab.frontends.llvm.source_types import SourceType
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import IntegerOperation, Select
from poseidon_lab.ir.values import Value
from poseidon_lab.patches.c.tokens import CannotPatch

_C_NAMES = {"i1": "signed char", "i8": "signed char", "i16": "short", "i32": "int", "i64": "long long"}


def scalar(place: Place) -> str:
    """Spell a scalar that is passed or returned by value: a number, or a member of a struct."""
    size = scalar_type(place.view).size
    if place.type.is_number:
        return place.variable
    if path := _path(place.type, place.offset, place.view):
        return place.variable + path
    if place.view not in ("double", "float"):
        raise CannotPatch(f"{place.variable} packs several members into one register")
    return f"(({place.view} *)&{place.variable})[{place.offset // size}]"


def element(place: Place, index: str, *, is_written: bool = False) -> str:
    """Spell an element of an array, whose index is C text. A struct's member gets its name if the index is a number."""
    type_ = place.type
    variable = place.variable
    is_pointer = type_.kind == "pointer"
    if type_.kind in ("pointer", "reference"):
        type_ = type_.target or SourceType("other")
    elif type_.kind == "array" and type_.target:
        is_pointer = True
        type_ = type_.target
    if _holds(type_, place.view):
        return f"{variable}[{index}]" if is_pointer else variable
    if index.isdigit() and type_.size:
        row, offset = divmod(int(index) * scalar_type(place.view).size, type_.size)
        path = _path(type_, offset, place.view, sees_private=variable == "this")
        if path and is_pointer:
            return f"{variable}->{path[1:]}" if not row and path[0] == "." else f"{variable}[{row}]{path}"
        if path and not row:
            return variable + path
    const = "" if is_written else "const "
    return f"(({const}{_C_NAMES.get(place.view, place.view)} *){address(place)})[{index}]"


def address(place: Place) -> str:
    return place.variable if place.type.kind in ("pointer", "array") else f"&{place.variable}"


def operand(place: Place, function: Function, value: Value) -> str:
    """Spell a scalar parameter so that the function's instructions see the value that the kernel does."""
    text = scalar(place)
    if place.type.kind == "signed" and not is_calculated_with(function, value):
        return text
    return _as_read(place, text)


def is_calculated_with(function: Function, value: Value) -> bool:
    """Whether an integer is an operand of arithmetic, which the kernel does in 64 bits."""
    return any(isinstance(user, IntegerOperation | Select) for user in function.users.get(value, []))


def elements(place: Place) -> Callable[[str, bool], str]:
    """Return what spells an array's elements, given an index and whether the element is written."""

    def spelled(index: str, is_written: bool) -> str:
        text = element(place, index, is_written=is_written)
        return text if is_written else _as_read(place, text)

    return spelled


def _as_read(place: Place, text: str) -> str:
    """Give an integer the value that the kernel sees, which is sign-extended to 64 bits whatever its type."""
    if place.view not in _C_NAMES:
        return text
    if (place.type.target or place.type).kind != "signed" and place.view != "i64":
        text = f"({_C_NAMES[place.view]}){text}"
    return f"(long long){text}"


def may_overlap(first: Place, second: Place) -> bool:
    """Whether a caller may pass the same memory for two arrays of the kernel."""
    if first.variable == second.variable or first.view != second.view:
        return False
    if first.type.is_restrict or second.type.is_restrict:
        return False
    indirect = [place for place in (first, second) if place.type.kind in ("pointer", "reference")]
    is_reachable = all(place in indirect or place.is_global for place in (first, second))
    return bool(indirect) and is_reachable


def _holds(type_: SourceType, view: str) -> bool:
    is_float = view in ("double", "float")
    return type_.is_number and (type_.kind == "float") == is_float and type_.size == scalar_type(view).size


def _path(type_: SourceType, offset: int, view: str, *, sees_private: bool = False) -> str | None:
    """Return the members and subscripts that lead to a scalar, as in ".corners[2].x", or None if it has no name."""
    if type_.is_number:
        return "" if not offset and _holds(type_, view) else None
    if type_.kind == "array" and type_.target and type_.target.size:
        row, rest = divmod(offset, type_.target.size)
        path = _path(type_.target, rest, view)
        return None if path is None else f"[{row}]{path}"
    for member in type_.members:
        # The members of the standard library's classes start with an underscore, and differ between libraries.
        is_hidden = not sees_private and (not member.is_public or member.name.startswith("_"))
        if is_hidden or not member.offset <= offset < member.offset + member.type.size:
            continue
        path = _path(member.type, offset - member.offset, view)
        if path is not None:
            return f".{member.name}{path}" if member.name else path
    return None
