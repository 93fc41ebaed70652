"""Combines an array along some of its axes: by a method such as `sum`, a matrix product, or a running total."""

import math
import string
from dataclasses import replace

from poseidon_lab.emit.infix import Precedence
from poseidon_lab.emit.numpy.arrays import (
    aligned,
    bare,
    call,
    expanded,
    in_depth_order,
    literal,
    numpy_type,
    suffixed,
    unaligned,
)
from poseidon_lab.emit.numpy.code import VIEW, Axes, Axis, Code, defining
from poseidon_lab.emit.numpy.folds import FOLDS, SUM, Fold
from poseidon_lab.emit.numpy.operations import DOT_TERM, cast, truth_behind
from poseidon_lab.ir.types import BOOL, F32, I64, Type


def reduced(fold: Fold, terms: Code, over: Axes) -> Code:
    """Return the terms folded along these axes. The terms need not extend along all of them."""
    source = defining(terms)
    if fold.op == "ior" and (truth := truth_behind(terms)):
        return cast(reduced(FOLDS["or"], truth, over), I64)
    if fold is SUM and source.op in ("mul", DOT_TERM) and (product := _contraction(source, over)):
        return product
    truth = truth_behind(terms)
    if fold is SUM and terms.type is I64 and truth and set(truth.axes) == set(over):
        return call("np.count_nonzero", [truth])
    keywords = []
    if fold is SUM and source.op == "cast" and source.args[0].type in (F32, BOOL) and terms.type is not F32:
        # NumPy converts a few elements at a time then.
        keywords.append(f"dtype={numpy_type(terms.type)}")
        source = source.args[0]
    else:
        source = terms
    if not set(over) <= set(source.axes):
        source = expanded(source, in_depth_order([*source.axes, *over]))
    kept = tuple(axis for axis in source.axes if axis not in over)
    if kept:
        positions = tuple(position for position, axis in enumerate(source.axes) if axis in over)
        keywords.insert(0, f"axis={positions[0] if len(positions) == 1 else positions}")
    elif not fold.method and len(over) > 1:
        keywords.insert(0, "axis=None")
    if not math.isfinite(fold.neutral):
        keywords.append(f"initial={fold.neutral}".replace("inf", "np.inf").replace("nan", "np.nan"))
    if fold.method:
        result = suffixed(source, f".{fold.method}({', '.join(keywords)})", terms.type, kept)
    else:
        result = call(f"np.{fold.ufunc}.reduce", [source], terms.type, kept, ", ".join(keywords))
    return replace(result, op="reduce")


def _contraction(product: Code, over: Axes) -> Code | None:
    """Return a sum of products of two arrays as a matrix product, or as an einsum."""
    left, right = map(unaligned, product.args)
    if not left.axes or not right.axes or not set(over) <= set(product.axes):
        return None
    kept = tuple(axis for axis in product.axes if axis not in over)
    shared = set(left.axes) & set(right.axes)
    if shared == set(product.axes) == set(over) and (product.op != DOT_TERM or len(over) > 1):
        # A plain sum is pairwise, and so more accurate.
        return None
    if shared == set(over) and len(over) == 1:
        if kept and kept[0] in right.axes and len(left.axes) > 1:
            left, right = right, left
        if len(left.axes) == 1 and len(right.axes) > 1 and right.axes[-1] is over[0]:
            left, right = right, left
        rows = tuple(axis for axis in left.axes if axis not in over)
        columns = tuple(axis for axis in right.axes if axis not in over)
        if len(columns) <= 1:
            args = (aligned(left, (*rows, *over)), aligned(right, (*over, *columns)))
            needs = (Precedence.UNARY, Precedence.UNARY)
            return Code("{0} @ {1}", args, product.type, (*rows, *columns), Precedence.PRODUCT, needs)
    letters = dict(zip(in_depth_order(product.axes), string.ascii_lowercase[8:]))
    first, second, result = (
        "".join(letters[axis] for axis in axes) for axes in (left.axes, right.axes, kept)
    )
    # Where each operand has an axis of its own, this lets NumPy use a matrix product.
    is_product = not set(left.axes) <= shared and not set(right.axes) <= shared
    subscripts = Code(f'"{first},{second}->{result}"')
    return call(
        "np.einsum", [subscripts, left, right], product.type, kept, "optimize=True" if is_product else ""
    )


def running(fold: Fold, start: Code, terms: Code, axis: Axis) -> Code:
    """Return the start and each partial result after it. The axis comes last, and is one longer than it says."""
    others = in_depth_order(each for each in (*start.axes, *terms.axes) if each is not axis)
    args = [Code(f"np.{fold.ufunc}"), bare(aligned(start, others)), expanded(terms, (*others, axis))]
    return call("_running", args, terms.type, (*others, axis))


def along_last(code: Code, subscript: str) -> Code:
    """Return a slice of the last axis, or for a plain number, that element."""
    axes = code.axes if ":" in subscript else code.axes[:-1]
    prefix = "..., " if len(code.axes) > 1 else ""
    return suffixed(code, f"[{prefix}{subscript}]", code.type, axes, VIEW if axes else "")


def neutral(fold: Fold, type_: Type) -> Code:
    return replace(literal(fold.neutral_in(type_)), is_neutral=True)
