"""Terms: real expressions that may also read arrays and reduce over a range.

A term is an `Expr` with these further nodes:

    load(array, index)                 an element of an array
    sum | product | maximum(count, x)  x combined over an index that runs from 0 up to count - 1
    first(count, x)                    x for the index 0, or else 0 if the range is empty

Integers are real numbers here, so a term has no casts. A variable is a value of the kernel, the number of a pass of one
of its loops, or a reduction's index. A closed reduction names its index after how deeply reductions are nested in it.
So two reductions that differ only in the name of the index are one node.
"""

import functools
from collections.abc import Callable, Container

from poseidon_lab.ir.expr import Expr, call, num, substitute, var, walk
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Value
from poseidon_lab.progress import pulse

REDUCTIONS = ("sum", "product", "maximum", "first")
ZERO = num(0)
ONE = num(1)

# The first letter of a variable's name says what it is.
_VALUE = "v"
_PASS = "p"
_BOUND = "k"
_OPENED = "j"
# This is far more than the nodes of one kernel's terms.
_REMEMBERED = 2**14


def of_value(value: Value) -> Expr:
    return var(f"{_VALUE}{value.id}", value.type)


def value_of(variable: Expr) -> Value | None:
    """Return the value of the kernel that the variable stands for, if it stands for one."""
    if variable.value.startswith(_VALUE) and variable.type:
        return Value(int(variable.value[1:]), variable.type)
    return None


def values_in(term: Expr) -> list[Value]:
    """Return the values and the arrays of the kernel that the term reads."""
    return [value for variable in free_variables(term) if (value := value_of(variable))]


def pass_number(header: int) -> Expr:
    """Return the variable that counts the passes of one of the kernel's loops, from 0."""
    return var(f"{_PASS}{header}", I64)


def load(array: Value, index: Expr) -> Expr:
    return call("load", of_value(array), index)


def reduction(op: str, index: Expr, count: Expr, body: Expr) -> Expr:
    """Return the reduction of `body` over the variable `index`."""
    bound = var(f"{_BOUND}{height(body)}", I64)
    return Expr(op, (count, substitute(body, {index: bound})), bound.value)


def bound_index(node: Expr) -> Expr:
    """Return the variable that stands for a reduction's index in its body."""
    return var(node.value, I64)


def level(node: Expr) -> int:
    """Return a number that is greater for a reduction than for any inside it."""
    return int(node.value.removeprefix(_BOUND))


def opened_index(number: int) -> Expr:
    return var(f"{_OPENED}{number}", I64)


def fresh_index(*terms: Expr) -> Expr:
    """Return an index that is free in none of the terms."""
    names = [variable.value for term in terms for variable in free_variables(term)]
    taken = [int(name[1:]) for name in names if name.startswith(_OPENED)]
    return opened_index(max(taken, default=-1) + 1)


def body_at(node: Expr, index: Expr) -> Expr:
    """Return the body of a reduction for the given index."""
    return substitute(node.args[1], {bound_index(node): index})


def with_children(node: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Return the node with `change` applied to each operand, or to a reduction's body. Indices stay as they are."""
    if node.op in REDUCTIONS:
        index = fresh_index(node)
        return reduction(node.op, index, node.args[0], change(body_at(node, index)))
    if node.op == "load":
        return node
    if node.op == "if":
        # A condition is computed as written, so that the same elements pass it.
        condition, if_true, if_false = node.args
        return call("if", condition, change(if_true), change(if_false))
    return node.with_args(map(change, node.args))


def with_largest_parts(term: Expr, rewrite: Callable[[Expr], Expr | None]) -> Expr:
    """Return the term with each largest part that has a reduction rewritten. `rewrite` gives None to decline one.

    The arms of an `if` are left alone. Their reductions are computed whatever the condition, so no load that the
    condition protects may be moved into them.
    """

    @functools.cache
    def visit(node: Expr) -> Expr:
        if not height(node) or node.op == "if":
            return node
        pulse()
        return rewrite(node) or with_children(node, visit)

    return visit(term)


@functools.lru_cache(_REMEMBERED)
def height(term: Expr) -> int:
    """Return how deeply reductions are nested in the term, which is 0 if it has none."""
    inner = max(map(height, term.args), default=0)
    return inner + 1 if term.op in REDUCTIONS else inner


@functools.lru_cache(_REMEMBERED)
def free_variables(term: Expr) -> frozenset[Expr]:
    if term.op == "var":
        return frozenset([term])
    variables = frozenset[Expr]().union(*map(free_variables, term.args))
    return variables - {bound_index(term)} if term.op in REDUCTIONS else variables


def depends_on(term: Expr, variable: Expr) -> bool:
    return variable in free_variables(term)


def depends_on_a_bound_index(part: Expr) -> bool:
    """Whether a part of a term reads the index of a reduction round it."""
    return any(variable.value.startswith(_BOUND) for variable in free_variables(part))


def reductions_in(*terms: Expr, known: Container[Expr] = ()) -> list[Expr]:
    """Return the reductions in the terms, inner ones first, without those that are `known` or only inside them."""
    return [node for node in walk(*terms, known=known) if node.op in REDUCTIONS]


def without_mask(body: Expr) -> tuple[Expr | None, Expr]:
    """Split the body of a sum into the condition under which an element counts, if any, and what it adds then."""
    if body.op == "if" and body.args[2] is ZERO:
        condition, counted, _ = body.args
        return condition, counted
    return None, body


def times(a: Expr, b: Expr) -> Expr:
    if a is ONE:
        return b
    return a if b is ONE else a * b


def over(a: Expr, b: Expr) -> Expr:
    return a if b is ONE else a / b
