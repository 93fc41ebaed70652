"""Makes a callable of a patched text, without running the top level of the user's module again."""

import copy
import functools
import types
from typing import Any

import numpy as np

from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.subject import code_objects, compiled_module, inner_callable


def patched_function(draft: Draft) -> Any:
    """Return the subject as the draft has it, inside copies of its decorators' wrappers.

    Each function of the new text gets the defaults and the closure of the one that it replaces, and they all share a
    copy of the module's globals. The result is bound to no object, and to no arguments of a partial.
    """
    subject = draft.subject
    namespace = draft.namespace()
    new_code = list(code_objects(compiled_module(draft.text(), subject.path)))

    def remade(function: types.FunctionType, name: str) -> types.FunctionType:
        # Several functions may have one name, and the patch keeps their order.
        old = function.__code__
        lines = [code.co_firstlineno for code in subject.code if code.co_qualname == old.co_qualname]
        twins = [code for code in subject.code if code.co_qualname == old.co_qualname]
        position = twins.index(old) if old in twins else lines.index(old.co_firstlineno)
        code = [code for code in new_code if code.co_qualname == name][
            position if name == old.co_qualname else 0
        ]
        cells = dict(zip(old.co_freevars, function.__closure__ or ()))
        return _with(function, code, namespace, tuple(cells[each] for each in code.co_freevars))

    for name in subject.helpers:
        new_name = draft.copies.get(name, name)
        namespace[new_name] = remade(subject.globals[name], new_name)
    return _wrapped_alike(subject.original, remade(subject.function, subject.function.__code__.co_qualname))


def _wrapped_alike(original: Any, patched: types.FunctionType) -> Any:
    """Return the patched function in the wrappers that the original has round the unpatched one."""
    inner = inner_callable(original)
    if inner is None:
        return patched
    new_inner = _wrapped_alike(inner, patched)
    if isinstance(original, np.vectorize):
        vectorized = copy.copy(original)
        vars(vectorized).update(pyfunc=new_inner, _ufunc={})
        return vectorized
    if not isinstance(original, types.FunctionType):
        return new_inner
    cells = [
        types.CellType(new_inner) if _holds(cell, inner) else cell for cell in original.__closure__ or ()
    ]
    wrapper = _with(original, original.__code__, original.__globals__, tuple(cells))
    return functools.update_wrapper(wrapper, new_inner)


def _holds(cell: types.CellType, value: Any) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:
        return False


def _with(
    function: types.FunctionType,
    code: types.CodeType,
    namespace: dict[str, Any],
    cells: tuple[types.CellType, ...],
) -> types.FunctionType:
    new = types.FunctionType(code, namespace, function.__name__, function.__defaults__, cells)
    new.__kwdefaults__ = function.__kwdefaults__
    new.__annotations__ = function.__annotations__
    return new
