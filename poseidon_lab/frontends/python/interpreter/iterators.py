"""Variables that hold an iterator: a generator, or the result of zip, enumerate or reversed.

Python computes an iterator's items when it is used, and only once. Lowering treats it as a sequence, and computes
a generator's items where the generator is made. Python and lowering agree if the iterator is used once, and before
anything that it reads has changed, so every other use is refused.
"""

import ast
from dataclasses import dataclass

from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.syntax import assigned_names, mentioned_names
from poseidon_lab.frontends.python.values import ArrayRef, PyValue, Stream, Unusable, Variables
from poseidon_lab.ir.instructions import Store

_USED_UP = Unusable("it is an iterator, which its first use has used up; make it a list")


@dataclass(frozen=True, eq=False)
class HeldIterator:
    """An iterator's items, with the state in which it was made."""

    items: PyValue
    loop_depth: int
    # These are the variables that a generator reads, and the number of stores so far to the arrays among them.
    inputs: Variables
    store_count: int


def hold(frame: Frame, node: ast.expr, items: PyValue) -> HeldIterator:
    """Return the `HeldIterator` that a variable gets when it is assigned the iterator `node`, with these items."""
    inputs = {}
    if isinstance(node, ast.GeneratorExp):
        free_names = mentioned_names(node) - set(assigned_names([node]))
        inputs = {name: frame.variables[name] for name in free_names if name in frame.variables}
    return HeldIterator(items, _loop_depth(frame.context), inputs, _count_stores(frame.context, inputs))


def consume(frame: Frame, name: str, iterator: HeldIterator) -> PyValue:
    """Return the items of the iterator in the variable `name`, and mark that variable as used up.

    The use is refused if it is in a loop that the iterator was made outside of, or if the iterator's inputs have
    changed.
    """
    context = frame.context
    if _loop_depth(context) > iterator.loop_depth:
        context.fail(f"{name} is an iterator, which the loop's first pass uses up; make it a list")
    is_rebound = any(
        frame.variables.get(input_name) is not old for input_name, old in iterator.inputs.items()
    )
    if is_rebound or _count_stores(context, iterator.inputs) != iterator.store_count:
        context.fail(f"what the generator {name} reads changes before it is used; make it a list")
    frame.variables[name] = _USED_UP
    return iterator.items


def _loop_depth(context: Context) -> int:
    """Return how many run-time loops, in all the calls, enclose the code being lowered."""
    return sum(frame.loop_depth for frame in context.frames)


def _count_stores(context: Context, variables: Variables) -> int:
    """Return how many of the instructions so far write an array that one of the variables refers to."""
    pointers = set()
    for value in variables.values():
        if isinstance(value, ArrayRef):
            pointers.add(value.pointer)
        elif isinstance(value, Stream):
            pointers.update(source.pointer for source in value.sources)
    instrs = (instr for block in context.builder.blocks.values() for instr in block)
    return sum(1 for instr in instrs if isinstance(instr, Store) and instr.pointer in pointers)
