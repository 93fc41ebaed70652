"""Tests that the values from outside a function, which a kernel has built in, are still those of the study."""

import ast
import inspect
import math
import types
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.leaves import is_same
from poseidon_lab.frontends.python.syntax import dotted_name
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.subject import MISSING, Subject

# A test spells out a tuple, a list or an array of at most so many constants.
_MOST_ITEMS = 12


def tests_of_constants(draft: Draft) -> list[str]:
    """Return tests that the globals which are built into the printed function still have their values."""
    subject = draft.subject
    tests = []
    untested = []
    for name, value in _constants(subject).items():
        is_of_a_library = any(value is vars(each).get(name, MISSING) for each in (math, np))
        if callable(value) or is_of_a_library:
            continue
        spellings = _spellings(subject, name, value)
        if spellings and _has_literal(value):
            tests += [f"{each} is None" if value is None else f"{each} == {value!r}" for each in spellings]
        elif spellings and type(value) is np.ndarray and _has_literal(value.tolist()):
            equal = draft.names.function("numpy", "array_equal", subject.hidden_at(subject.tree))
            tests += [f"{equal}({each}, {value.tolist()!r})" for each in spellings]
        else:
            untested.append(name)
    if untested:
        draft.outside[f"The new function has the present {', '.join(untested)} built in."] = None
    return tests


def _constants(subject: Subject) -> dict[str, Any]:
    """Return the kernel's constants, and the plain attributes of a method's class, which it may not list."""
    constants = {name.rpartition(".")[2]: value for name, value in subject.constants.items()}
    owner = subject.source.parents[subject.tree]
    if isinstance(subject.original, types.MethodType) and isinstance(owner, ast.ClassDef):
        receiver = subject.original.__self__
        for node in ast.walk(owner):
            if isinstance(node, ast.Attribute) and node.attr not in getattr(receiver, "__dict__", ()):
                value = inspect.getattr_static(receiver, node.attr, MISSING)
                if _has_literal(value) and not node.attr.startswith("__"):
                    constants[node.attr] = value
    return constants


def _spellings(subject: Subject, name: str, value: Any) -> list[str]:
    """Return the ways to read a constant at the top of the body: as a global, or of a module, or of `self`."""
    if name in subject.function.__code__.co_freevars:
        return [name]
    found = {}
    nodes = [node for tree in subject.trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    for node in [ast.Name(name), *nodes]:
        text = dotted_name(node)
        if text and f".{text}".endswith(f".{name}"):
            found[text] = subject.global_value(node, subject.hidden_at(subject.tree))
    if isinstance(subject.original, types.MethodType) and name.isidentifier():
        receiver = subject.function.__code__.co_varnames[0]
        found[f"{receiver}.{name}"] = inspect.getattr_static(subject.original.__self__, name, MISSING)
    return [text for text, present in found.items() if is_same(present, value)]


def _has_literal(value: Any) -> bool:
    if type(value) in (tuple, list):
        return len(value) <= _MOST_ITEMS and all(map(_has_literal, value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
