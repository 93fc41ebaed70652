"""Writes an entry's control flow, its calls of Python's C API and its reference counts, and compiles it."""

import ctypes
import functools
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.emit.llvm.writer import Typed, Writer, listed
from poseidon_lab.targets.cpu.jit import NativeModule

WORD_BYTES = 8
# An object's own fields come after this header, whose last word is the object's type.
HEADER_BYTES = object.__basicsize__
NULL = Typed("ptr", "null")
# These are METH_FASTCALL and METH_KEYWORDS, whose arguments are those of the vectorcall protocol.
_TAKES_VECTOR = 0x82
_PARAMETERS = (Typed("ptr", "%arguments"), Typed("i64", "%count.and.flag"), Typed("ptr", "%keywords"))
# The highest bit of the count of arguments is a flag.
_COUNT_MASK = 2**63 - 1


class Unsupported(Exception):
    """Raised while an entry is written, if only Python can serve such calls."""


class Entry(NamedTuple):
    """A compiled entry as a Python function, and the address of its code, which lives as long as that function."""

    function: Callable[..., Any]
    address: int


class _MethodDefinition(ctypes.Structure):
    """This is CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def has_known_layout() -> bool:
    """Whether objects lie in memory as entries assume, and a global lock keeps them still while one looks."""
    is_cpython = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
    is_numpy_2 = np.__version__.startswith("2.")
    return is_cpython and is_numpy_2 and ctypes.sizeof(ctypes.c_void_p) == WORD_BYTES


def word(number: int) -> Typed:
    return Typed("i64", str(number))


def pointer(address: int) -> Typed:
    return Typed("ptr", f"inttoptr (i64 {address} to ptr)")


def python_api(name: str) -> Typed:
    """Return the address of a function of Python's stable C API."""
    address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    assert address
    return pointer(address)


class EntryWriter(Writer):
    """Writes one entry. Its code runs from top to bottom, and each check that fails leaves for the miss.

    Each reference that the entry takes goes into a slot of its own, and all ways out release all the slots.
    """

    def __init__(self) -> None:
        if not has_known_layout():
            raise Unsupported
        super().__init__()
        self._slots: dict[Typed, Typed] = {}
        self._objects: list[Any] = []
        self._memory: list[Any] = []
        self._miss = "miss"

    def value(self, type_: str, expression: str) -> Typed:
        return Typed(type_, self.temporary(expression))

    def operation(self, opcode: str, left: Typed, right: Typed) -> Typed:
        return self.value(left.type, f"{opcode} {left}, {right.text}")

    def compare(self, predicate: str, left: Typed, right: Typed) -> Typed:
        opcode = "fcmp" if left.type in ("double", "float") else "icmp"
        return self.value("i1", f"{opcode} {predicate} {left}, {right.text}")

    def cast(self, opcode: str, operand: Typed, type_: str) -> Typed:
        return operand if operand.type == type_ else self.value(type_, f"{opcode} {operand} to {type_}")

    def intrinsic(self, type_: str, name: str, *operands: Typed) -> Typed:
        return self.value(type_, self.call(type_, name, operands))

    def field(self, base: Typed, offset: int) -> Typed:
        return self.value("ptr", f"getelementptr i8, {base}, i64 {offset}")

    def load(self, type_: str, base: Typed, offset: int = 0) -> Typed:
        return self.value(type_, f"load {type_}, {self.field(base, offset)}")

    def store(self, stored: Typed, base: Typed, offset: int = 0) -> None:
        self.write(f"store {stored}, {self.field(base, offset)}")

    def local(self, type_: str) -> Typed:
        """Return the address of a new variable on the stack."""
        address = Typed("ptr", f"%local.{len(self.prologue)}")
        self.prologue.append(f"  {address.text} = alloca {type_}")
        return address

    def spilled(self, stored: Typed) -> Typed:
        """Return the address of a new variable that holds the value."""
        address = self.local(stored.type)
        self.store(stored, address)
        return address

    def call_address(self, type_: str, code: Typed, *arguments: Typed) -> Typed:
        expression = f"call {type_} {code.text}({listed(arguments)})"
        if type_ == "void":
            self.write(expression)
            return NULL
        return self.value(type_, expression)

    def api(self, type_: str, name: str, *arguments: Typed) -> Typed:
        """Call a function of Python's stable C API."""
        return self.call_address(type_, python_api(name), *arguments)

    def constant_object(self, value: Any) -> Typed:
        """Return a borrowed reference to an object, which then lives as long as the entry."""
        self._objects.append(value)
        return pointer(id(value))

    def keep(self, memory: Any) -> None:
        """Keep an object that owns code or data alive for the entry. It must not refer to the entry."""
        self._memory.append(memory)

    def leave_unless(self, condition: Typed, label: str) -> None:
        rest = f"on.{len(self.lines)}"
        self.write(f"br {condition}, label %{rest}, label %{label}")
        self.label(rest)

    def require(self, condition: Typed) -> None:
        """Miss unless the condition holds."""
        self.leave_unless(condition, self._miss)

    def require_equal(self, left: Typed, right: Typed) -> None:
        self.require(self.compare("eq", left, right))

    def require_type(self, value: Typed, kind: type) -> None:
        self.require_equal(self.type_of(value), self.constant_object(kind))

    def require_true(self, function: Callable[..., bool], *arguments: Typed) -> None:
        """Miss unless a Python function returns True."""
        self.require_equal(self.call_python(function, *arguments), self.constant_object(True))

    def require_equal_objects(self, value: Typed, expected: Any) -> None:
        """Miss unless `value == expected`, which is quick if they are one object."""
        equality = Typed("i32", "2")
        answer = self.api("i32", "PyObject_RichCompareBool", value, self.constant_object(expected), equality)
        self.leave_unless(self.compare("sge", answer, word(0)), "fail")
        self.require(self.compare("ne", answer, word(0)))

    def either(self, first: Callable[[], None], second: Callable[[], None]) -> None:
        """Write two sets of checks, and miss only if both do. The second runs only if the first misses."""
        number = len(self.lines)
        outer_miss = self._miss
        self._miss = f"second.{number}"
        # This gives a nested `either` another number.
        self.write(f"; either {number}")
        first()
        self.write(f"br label %passed.{number}")
        self.label(self._miss)
        self._miss = outer_miss
        second()
        self.write(f"br label %passed.{number}")
        self.label(f"passed.{number}")

    @contextmanager
    def only_if(self, condition: Typed) -> Iterator[None]:
        after = f"after.{len(self.lines)}"
        self.leave_unless(condition, after)
        yield
        self.write(f"br label %{after}")
        self.label(after)

    def type_of(self, value: Typed) -> Typed:
        return self.load("ptr", value, HEADER_BYTES - WORD_BYTES)

    def _hold(self, reference: Typed) -> Typed:
        slot = self.local("ptr")
        self.prologue.append(f"  store ptr null, {slot}")
        self._slots[reference] = slot
        self.store(reference, slot)
        return reference

    def owned(self, reference: Typed) -> Typed:
        """Take a new reference from the C API. If it is null, the entry raises the exception that is set."""
        self.leave_unless(self.compare("ne", reference, NULL), "fail")
        return self._hold(reference)

    def owned_or_miss(self, reference: Typed) -> Typed:
        """Take a new reference from the C API. If it is null, drop the exception and miss."""
        is_null = self.compare("eq", reference, NULL)
        with self.only_if(is_null):
            is_error = self.api("i32", "PyErr_ExceptionMatches", self.constant_object(Exception))
            self.leave_unless(self.compare("ne", is_error, word(0)), "fail")
            self.api("void", "PyErr_Clear")
        self.require(self.compare("ne", reference, NULL))
        return self._hold(reference)

    def borrowed(self, reference: Typed) -> Typed:
        """Hold an entry of a mutable container, which another thread may replace. Miss if there is none."""
        self.require(self.compare("ne", reference, NULL))
        self.api("void", "Py_IncRef", reference)
        return self._hold(reference)

    def call_python(self, function: Callable[..., Any], *arguments: Typed) -> Typed:
        code = python_api("PyObject_CallFunctionObjArgs")
        operands = listed([self.constant_object(function), *arguments, NULL])
        return self.owned(self.value("ptr", f"call ptr (ptr, ...) {code.text}({operands})"))

    def tuple_items(self, value: Typed, count: int) -> list[Typed]:
        """Return the items of a tuple, and miss unless it has so many."""
        # The length is the first field of any object of variable size, and a tuple's items follow its fixed part.
        self.require_equal(self.load("i64", value, HEADER_BYTES), word(count))
        return [self.load("ptr", value, tuple.__basicsize__ + WORD_BYTES * at) for at in range(count)]

    def new_tuple(self, items: Sequence[Typed]) -> Typed:
        code = python_api("PyTuple_Pack")
        operands = listed([word(len(items)), *items])
        return self.owned(self.value("ptr", f"call ptr (i64, ...) {code.text}({operands})"))

    def dict_item(self, value: Typed, key: str) -> Typed:
        """Return a dict's entry without taking a reference, or null."""
        return self.api("ptr", "PyDict_GetItem", value, self.constant_object(sys.intern(str(key))))

    def arguments(self, count: int, keywords: Sequence[str]) -> list[Typed]:
        """Return the positional arguments and then the keywords' values. Miss unless the call has just these."""
        values, count_and_flag, names = _PARAMETERS
        self.require_equal(self.operation("and", count_and_flag, word(_COUNT_MASK)), word(count))
        has_names = self.compare("ne", names, NULL)
        if keywords:
            self.require(has_names)
        with self.only_if(has_names):
            for name, expected in zip(self.tuple_items(names, len(keywords)), keywords):
                self.require_equal_objects(name, sys.intern(str(expected)))
        return [self.load("ptr", values, WORD_BYTES * at) for at in range(count + len(keywords))]

    def _release(self, kept: Typed = NULL) -> None:
        # Py_DecRef takes null too.
        for reference, slot in self._slots.items():
            if reference != kept:
                self.api("void", "Py_DecRef", self.load("ptr", slot))

    def finish(self, result: Typed, on_miss: Callable[..., Any]) -> Entry:
        """Compile the entry, which returns `result` or what `on_miss` makes of the call."""
        if result not in self._slots:
            self.api("void", "Py_IncRef", result)
        self._release(kept=result)
        self.write(f"ret {result}")
        self.label("fail")
        self._release()
        self.write("ret ptr null")
        self.label("miss")
        self._release()
        passed_on = self.api("ptr", "PyObject_Vectorcall", self.constant_object(on_miss), *_PARAMETERS)
        self.write(f"ret {passed_on}")
        # Optimizing would take several times as long, and save a few nanoseconds.
        text = self.module(f"ptr @entry(ptr %unused, {listed(_PARAMETERS)})", [])
        module = NativeModule(text, optimize=False)
        return Entry(self._as_python_function(module), module.address("entry"))

    def _as_python_function(self, module: NativeModule) -> Callable[..., Any]:
        definition = _MethodDefinition(b"entry", module.address("entry"), _TAKES_VECTOR, None)
        # The garbage collector finalizes the objects of a cycle in any order, while they can still be used. It does
        # not look into an array, so the code in this one is freed only after the function itself.
        hidden = np.empty(1, object)
        hidden[0] = [definition, module, *self._memory]
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
        return new_function(ctypes.addressof(definition), (hidden, *self._objects), None)
