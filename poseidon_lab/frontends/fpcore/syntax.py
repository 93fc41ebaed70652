"""FPCore's syntax: the parts of a core, and its properties, names, numbers and bindings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NoReturn

from poseidon_lab.errors import LabError
from poseidon_lab.ir import sexpr
from poseidon_lab.ir.sexpr import Atom, Form, Node

# With the limit on exponents, this bounds the size of the number that `(digits m e b)` can spell.
_MAX_DIGITS_BASE = 100


class FPCoreError(Exception):
    """A mistake at a node of a core. `core_kernel` turns it into a LabError that also names the file."""

    def __init__(self, node: Node, message: str) -> None:
        super().__init__(f"line {node.line}: {message}.")


@dataclass(frozen=True)
class Core:
    """One `(FPCore identifier (arguments) :property value ... body)` form, taken apart but not yet compiled."""

    origin: str
    line: int
    # Other cores call it by this. It is empty if the form has none.
    identifier: str
    arguments: tuple[Node, ...]
    properties: Mapping[str, Node]
    body: Node

    @property
    def name(self) -> str:
        """Its `:name`, or else its identifier, or else a name made from its line."""
        title = self.properties.get(":name")
        if isinstance(title, Atom):
            return title.text
        return self.identifier or f"core_line_{self.line}"


def read_cores(text: str, origin: str) -> list[Core]:
    """Return the cores in the text, of which there must be at least one. `origin` names the text in errors."""
    cores = [_read_core(form, origin) for form in sexpr.read(text, origin)]
    if not cores:
        raise LabError(f"{origin} holds no FPCore.")
    return cores


def _read_core(form: Node, origin: str) -> Core:
    """Take one top-level form apart, or raise a LabError if it is not a whole FPCore."""

    def fail(message: str) -> NoReturn:
        raise LabError(f"{origin}, line {form.line}: {message}.")

    if not isinstance(form, Form) or form.head != "FPCore":
        fail("expected (FPCore (arguments) body)")
    match form.items[1:]:
        case [Atom() as name, Form() as arguments, *rest]:
            identifier = name.text
        case [Form() as arguments, *rest]:
            identifier = ""
        case _:
            fail("this FPCore has no argument list")
    properties, bodies = split_properties(rest)
    if len(bodies) != 1:
        fail(f"an FPCore needs one body; this has {len(bodies)}")
    return Core(origin, form.line, identifier, arguments.items, properties, bodies[0])


def split_properties(items: Sequence[Node]) -> tuple[dict[str, Node], Sequence[Node]]:
    """Return the `:property value` pairs at the start of the items, and the items after them."""
    properties = {}
    while len(items) > 1:
        key = items[0]
        if not isinstance(key, Atom) or not key.text.startswith(":"):
            break
        properties[key.text] = items[1]
        items = items[2:]
    return properties, items


def number(node: Node) -> Fraction | None:
    """Return the real number that the node spells, or None if it is not a number.

    A number that cannot be read, such as one with too large an exponent, raises an FPCoreError.
    """
    try:
        if isinstance(node, Atom):
            return sexpr.number(node.text)
        if node.head == "digits" and len(node.items) == 4:
            return _digits(node.items[1:])
        return None
    except (LabError, ValueError) as error:
        raise FPCoreError(node, str(error)) from None


def _digits(items: Sequence[Node]) -> Fraction | None:
    """Return the value of `(digits mantissa exponent base)`, or None if it is malformed."""
    mantissa, exponent, base = (sexpr.number(item.text) if isinstance(item, Atom) else None for item in items)
    if mantissa is None or exponent is None or base is None:
        return None
    if exponent.denominator != 1 or not 2 <= base < _MAX_DIGITS_BASE:
        return None
    return mantissa * base ** sexpr.check_exponent(int(exponent))


def symbol(node: Node) -> str:
    """Return the variable's name that the node spells, or raise an FPCoreError if it is anything else."""
    if not isinstance(node, Atom) or node.quoted or number(node) is not None:
        raise FPCoreError(node, "expected a variable's name")
    return node.text


def bindings(form: Form, pattern: str) -> list[Form]:
    """Return the bindings of a `let` or a `while`. Each must have as many items as `pattern` has words."""
    checked = []
    for item in form.items:
        if not isinstance(item, Form) or len(item.items) != len(pattern.split()):
            raise FPCoreError(item, f"expected [{pattern}]")
        checked.append(item)
    return checked


def spelled(node: Node) -> str:
    """Return the node as text, with single spaces."""
    if isinstance(node, Atom):
        return node.text
    return f"({' '.join(map(spelled, node.items))})"
