"""The base of the objects whose calls go through native entries."""

import ctypes
import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.targets.cpu.entries.writer import WORD_BYTES, EntryWriter, Unsupported, has_known_layout

# An entry takes some milliseconds to compile, and some nanoseconds of each call that it misses.
_MOST_ENTRIES = 16
# These are CPython's Py_tp_members, Py_T_PYSSIZET, Py_READONLY and Py_TPFLAGS_HAVE_VECTORCALL.
_SLOT_OF_MEMBERS = 72
_SIZE_TYPE = 19
_READ_ONLY = 1
_HAS_VECTORCALL = 1 << 11


class Route(NamedTuple):
    """Where a call goes first."""

    function: Callable[..., Any]
    # This is the address of the function's native code, if it is an entry.
    address: int | None = None


class Dispatcher:
    """Sends a call to its newest entry. Each miss goes to the entry before, and the last to a Python method."""

    __slots__ = ("_entries", "_first", "_kinds", "_route")

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        is_call_overridden = cls.__call__ is not Dispatcher.__call__
        if is_call_overridden or not has_known_layout():
            return super().__new__(cls)
        return super().__new__(_with_vectorcall(cast(type, cls)))

    def __init__(self, in_python: Callable[..., Any]) -> None:
        self._first = in_python
        self._route = Route(in_python)
        # These are the kinds of call that have an entry, or can have none.
        self._kinds: set[Hashable] = set()
        # If two threads add entries at once, one may drop out of the chain, while a third thread runs it.
        self._entries: list[Callable[..., Any]] = []

    def _add_entry(self, kind: Hashable, write: Callable[[EntryWriter], Typed]) -> None:
        """Compile an entry for a kind of call, unless that has been tried. `write` returns the entry's result."""
        if kind in self._kinds or len(self._kinds) >= _MOST_ENTRIES:
            return
        self._kinds.add(kind)
        try:
            out = EntryWriter()
            result = write(out)
        except Unsupported:
            return
        entry = out.finish(result, on_miss=self._first)
        self._entries.append(entry.function)
        self._reroute(Route(entry.function, entry.address))

    def _reroute(self, route: Route) -> Route:
        """Send calls along another route, and return the one that they took until now."""
        earlier = self._route
        self._route = route
        self._first = route.function
        if offset := vars(type(self)).get("_vectorcall_offset"):
            ctypes.c_void_p.from_address(id(self) + offset).value = route.address
        return earlier


# Python calls whatever the class's `__call__` gives for the object. A slot gives the entry without running any
# bytecode, where a method that passed the call on would take longer than all the rest.
Dispatcher.__call__ = vars(Dispatcher)["_first"]  # type: ignore[method-assign]


class _Member(ctypes.Structure):
    """This is CPython's PyMemberDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    """This is CPython's PyType_Slot."""

    _fields_ = (("number", ctypes.c_int), ("value", ctypes.c_void_p))


class _Specification(ctypes.Structure):
    """This is CPython's PyType_Spec."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basic_size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.c_void_p),
    )


@functools.cache
def _with_vectorcall(base: type) -> Any:
    """Return a subclass whose objects have one more word, for the address of code that Python calls directly.

    That halves the cost of a call, since no tuple is made and no `__call__` is looked up. While the word is null,
    Python uses `__call__`. Only the C API can make such a class.
    """
    if "_vectorcall_offset" in vars(base):
        return base
    offset = base.__basicsize__
    # Each array ends with an entry of zeros.
    members = (_Member * 2)(_Member(b"__vectorcalloffset__", _SIZE_TYPE, offset, _READ_ONLY, None))
    slots = (_Slot * 2)(_Slot(_SLOT_OF_MEMBERS, ctypes.addressof(members)))
    name = f"{base.__module__}.{base.__name__}".encode()
    specification = _Specification(name, offset + WORD_BYTES, 0, _HAS_VECTORCALL, ctypes.addressof(slots))
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    made = prototype(("PyType_FromSpecWithBases", ctypes.pythonapi))(ctypes.addressof(specification), (base,))
    made.__doc__ = base.__doc__
    made._vectorcall_offset = offset
    # The class may go on pointing to the names.
    made._definitions = specification, members
    return made
