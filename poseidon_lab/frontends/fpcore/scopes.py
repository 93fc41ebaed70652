"""What an FPCore expression is compiled in: the variables that it sees, and its rounding context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from poseidon_lab.frontends.fpcore.syntax import FPCoreError, spelled, split_properties, symbol
from poseidon_lab.ir.sexpr import Form, Node
from poseidon_lab.ir.types import BY_FORMAT_NAME, F32, F64, I64, Type
from poseidon_lab.ir.values import Operand

# The value of an expression is a scalar, or the elements of a one-dimensional array.
Datum: TypeAlias = Operand | tuple[Operand, ...]

_PRECISIONS = {**BY_FORMAT_NAME, "integer": I64, "(float 11 64)": F64, "(float 8 32)": F32}


def elements(datum: Datum) -> tuple[Operand, ...]:
    """Return the elements of an array, or a scalar as the only element."""
    return datum if isinstance(datum, tuple) else (datum,)


def shaped_like(model: Datum, operands: Sequence[Operand]) -> Datum:
    """Undo `elements`: return the operands as an array if the model is one, and otherwise the only operand."""
    return tuple(operands) if isinstance(model, tuple) else operands[0]


@dataclass(frozen=True)
class Scope:
    """The variables that an expression sees, and the precision in which it is computed."""

    variables: Mapping[str, Datum] = field(default_factory=dict)
    # Every operation rounds to this. I64 stands for `:precision integer`.
    precision: Type = F64

    @property
    def type(self) -> Type:
        """The IR type that holds the results of operations. Integers are held in binary64."""
        return F64 if self.precision is I64 else self.precision

    def with_variables(self, variables: Mapping[str, Datum]) -> "Scope":
        return replace(self, variables={**self.variables, **variables})

    def with_properties(self, properties: Mapping[str, Node]) -> "Scope":
        """Return the scope with the `:precision` among the properties, or refuse one that is not supported.

        A `:round` other than nearestEven is refused too. Every other property is ignored.
        """
        rounding = properties.get(":round")
        if rounding is not None and spelled(rounding) != "nearestEven":
            raise FPCoreError(rounding, f":round {spelled(rounding)} is not supported, only nearestEven")
        precision = properties.get(":precision")
        if precision is None:
            return self
        name = spelled(precision)
        if name not in _PRECISIONS:
            raise FPCoreError(
                precision, f":precision {name} is not supported; use binary64, binary32 or integer"
            )
        return replace(self, precision=_PRECISIONS[name])


def read_argument(node: Node, scope: Scope) -> tuple[str, Type]:
    """Return the name and the precision of an argument, which is `name` or `(! :property value ... name)`."""
    parts: Sequence[Node] = [node]
    if isinstance(node, Form):
        parts = node.items
        if node.head == "!":
            properties, parts = split_properties(node.items[1:])
            scope = scope.with_properties(properties)
    if len(parts) > 1:
        raise FPCoreError(node, "tensor arguments are not supported; write the kernel in Python")
    return symbol(parts[0] if parts else node), scope.precision
