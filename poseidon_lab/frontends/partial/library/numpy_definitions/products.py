"""Products of vectors, matrices and tensors. Those that sum are contractions, which `np.einsum` computes."""

import string
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    as_tuple,
    axes_of,
    axis_of,
    conjugated,
    deliver,
    require_same_shape,
)
from poseidon_lab.frontends.partial.library.numpy_definitions.shapes import with_rank
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines, fixed

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _letters_of(sublist: Any) -> str:
    return "".join(["..." if label is ... else _LETTERS[fixed(label)] for label in sublist])


@defines("numpy.einsum in general")
def einsum(*operands: Any, **options: Any) -> Any:
    """Spell out the subscripts: a letter for every axis, and the result's after an arrow."""
    if isinstance(operands[0], str):
        subscripts = operands[0].replace(" ", "")
        arrays = [np.asarray(a) for a in operands[1:]]
    else:
        arrays = [np.asarray(a) for a in operands[:-1:2]]
        subscripts = ",".join([_letters_of(sublist) for sublist in operands[1::2]])
        if len(operands) % 2 == 1:
            subscripts += "->" + _letters_of(operands[-1])
    inputs, arrow, output = subscripts.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(arrays):
        raise ValueError("each operand needs its subscripts")
    if not arrow:
        output = "..." + "".join([letter for letter in _LETTERS if inputs.count(letter) == 1])
    hidden_ranks = [a.ndim - len(term.replace("...", "")) for a, term in zip(arrays, terms)]
    rank = max(hidden_ranks)
    if rank > 0 and "..." not in output:
        raise ValueError("the result has no subscripts for the axes of the ellipsis")
    spare = "".join([letter for letter in _LETTERS if letter not in subscripts])[:rank]
    terms = [term.replace("...", spare[rank - hidden :]) for term, hidden in zip(terms, hidden_ranks)]
    if rank > 0 and len(arrays) > 1:
        arrays = _broadcast_letters(arrays, terms, spare)
    return np.einsum(",".join(terms) + "->" + output.replace("...", spare), *arrays, **options)


def _broadcast_letters(arrays: list[Any], terms: list[str], letters: str) -> list[Any]:
    """Broadcast the axes that have these letters against each other."""
    shapes = [
        tuple([n for n, letter in zip(a.shape, term) if letter in letters]) for a, term in zip(arrays, terms)
    ]
    common = dict(zip(letters, np.broadcast_shapes(*shapes)))
    return [
        np.broadcast_to(a, [common.get(letter, n) for n, letter in zip(a.shape, term)])
        for a, term in zip(arrays, terms)
    ]


def _contract_stacks(a: Any, a_core: str, b: Any, b_core: str, result: str) -> Any:
    """Sum over the letter j of the last axes. The axes before those are broadcast."""
    if a.ndim < len(a_core) or b.ndim < len(b_core):
        raise ValueError("an operand has too few axes")
    if a.shape[a_core.index("j") - len(a_core)] != b.shape[b_core.index("j") - len(b_core)]:
        raise ValueError("the extents to sum over differ")
    return einsum(f"...{a_core},...{b_core}->...{result}", a, b)


@defines("numpy.matmul", "numpy.linalg.matmul")
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    a = np.asarray(x1, dtype=dtype)
    b = np.asarray(x2, dtype=dtype)
    row = "i" if a.ndim > 1 else ""
    column = "k" if b.ndim > 1 else ""
    return deliver(_contract_stacks(a, row + "j", b, "j" + column, row + column), out)


@defines("numpy.vecdot", "numpy.linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1) -> Any:
    a = np.moveaxis(conjugated(np.asarray(x1)), axis, -1)
    b = np.moveaxis(np.asarray(x2), axis, -1)
    return deliver(_contract_stacks(a, "j", b, "j", ""), out)


@defines("numpy.matvec")
def matvec(x1: Any, x2: Any, /, out: Any = None) -> Any:
    return deliver(_contract_stacks(np.asarray(x1), "ij", np.asarray(x2), "j", "i"), out)


@defines("numpy.vecmat")
def vecmat(x1: Any, x2: Any, /, out: Any = None) -> Any:
    return deliver(_contract_stacks(conjugated(np.asarray(x1)), "j", np.asarray(x2), "jk", "k"), out)


def _contract(a: Any, a_axes: Any, b: Any, b_axes: Any) -> Any:
    """Sum over pairs of axes. The result has the other axes of `a`, and then those of `b`."""
    a_axes = axes_of(a_axes, a.ndim)
    b_axes = axes_of(b_axes, b.ndim)
    require_same_shape(tuple([a.shape[axis] for axis in a_axes]), tuple([b.shape[axis] for axis in b_axes]))
    b_labels = [a_axes[b_axes.index(axis)] if axis in b_axes else a.ndim + axis for axis in range(b.ndim)]
    kept = [label for label in [*range(a.ndim), *b_labels] if label not in a_axes]
    return einsum(a, list(range(a.ndim)), b, b_labels, kept)


@defines("numpy.tensordot", "numpy.linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if not isinstance(axes, (tuple, list)):
        count = fixed(axes)
        axes = (list(range(-count, 0)), list(range(count)))
    return np.asarray(_contract(np.asarray(a), axes[0], np.asarray(b), axes[1]))


@defines("numpy.dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a = np.asarray(a)
    b = np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return deliver(a * b, out)
    return deliver(_contract(a, -1, b, max(b.ndim - 2, 0)), out)


@defines("numpy.inner")
def inner(a: Any, b: Any, /) -> Any:
    a = np.asarray(a)
    b = np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return _contract(a, -1, b, -1)


@defines("numpy.vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return dot(conjugated(np.ravel(a)), np.ravel(b))


@defines("numpy.outer")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return deliver(np.ravel(a)[:, None] * np.ravel(b), out)


@defines("numpy.linalg.outer")
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("the operands must be vectors")
    return outer(x1, x2)


@defines("numpy.kron")
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a = with_rank(a, rank)
    b = with_rank(b, rank)
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return np.reshape(blocks, [left * right for left, right in zip(a.shape, b.shape)])[()]


def _components(vectors: Any, axis: Any) -> tuple[Any, ...]:
    vectors = np.moveaxis(np.asarray(vectors), axis, 0)
    if len(vectors) != 2 and len(vectors) != 3:
        raise ValueError("a cross product needs vectors of 2 or 3 components")
    return as_tuple(vectors)


@defines("numpy.cross", "numpy.linalg.cross")
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u = _components(a, axisa)
    v = _components(b, axisb)
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == 2 and len(v) == 2:
        return np.asarray(z)
    if len(u) == 2:
        parts = [u[1] * v[2], -(u[0] * v[2]), z]
    elif len(v) == 2:
        parts = [-(u[2] * v[1]), u[2] * v[0], z]
    else:
        parts = [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z]
    return np.stack(parts, axis_of(axisc if z.ndim > 0 else 0, z.ndim + 1))


@defines("numpy.linalg.multi_dot")
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    """Multiply from the right if the last factor is a vector, so that every product is one, and else from the left."""
    factors = [np.asarray(a) for a in arrays]
    if len(factors) < 2:
        raise ValueError("a product needs two factors")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    if any(a.ndim != 2 for a in factors[1:-1]) or factors[0].ndim > 2 or factors[-1].ndim > 2:
        raise UnsupportedCase("multi_dot of factors that are not matrices")
    if factors[-1].ndim == 1:
        return dot(factors[0], multi_dot(factors[1:]), out)
    return dot(multi_dot(factors[:-1]), factors[-1], out)
