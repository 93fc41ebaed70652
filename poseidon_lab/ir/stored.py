"""Functions as JSON data. Reading coerces every number, since numbers end up in generated code."""

from dataclasses import replace
from typing import Any

from poseidon_lab.ir.expr import Expr, Flat, flatten, unflatten
from poseidon_lab.ir.function import Block, Const, Function, Instr, Location, Operand, Param, Slot, Value
from poseidon_lab.ir.instructions import (
    Alloca,
    Branch,
    Check,
    Expect,
    Jump,
    Operation,
    Phi,
    Return,
    Store,
    Table,
    Tick,
    computation,
)
from poseidon_lab.ir.types import BOOL, Type


def write_expr(expr: Expr | None) -> Flat | None:
    return flatten(expr) if expr else None


def read_expr(rows: Flat | None) -> Expr | None:
    return unflatten(rows) if rows else None


def write_location(location: Location | None) -> list[Any] | None:
    return [location.file, location.line, location.text] if location else None


def read_location(row: list[Any] | None) -> Location | None:
    return Location(str(row[0]), int(row[1]), str(row[2])) if row else None


def _write_operand(operand: Operand) -> list[Any]:
    if isinstance(operand, Value):
        return [operand.type, operand.id]
    return [operand.type, _scalar(operand.value, operand.type), write_expr(operand.exact)]


def _scalar(value: Any, type_: Type) -> float:
    return float(value) if type_.is_float else bool(value) if type_ is BOOL else int(value)


def _read_value(row: list[Any]) -> Value:
    return Value(int(row[1]), Type(row[0]))


def _read_operand(row: list[Any]) -> Operand:
    if len(row) == 2:
        return _read_value(row)
    return Const(_scalar(row[1], Type(row[0])), Type(row[0]), read_expr(row[2]))


def _write_attributes(instr: Instr) -> Any:
    """What the instruction holds besides its operands and its result."""
    match instr:
        case Operation(slot=Slot() as slot):
            return [slot.rank, slot.signature]
        case Phi():
            return instr.sources
        case Jump() | Branch():
            return instr.targets
        case Alloca():
            return instr.element_type, instr.count
        case Table():
            return instr.element_type, instr.values
        case Check():
            return instr.message
    return None


def _instruction(op: str, args: tuple[Operand, ...], result: Value | None, attributes: Any) -> Instr:
    """The instruction for which `_write_attributes` gave `attributes`."""
    match op:
        case Phi.op:
            return Phi(args, result, sources=tuple(map(int, attributes)))
        case Jump.op:
            return Jump(target=int(attributes[0]))
        case Branch.op:
            return Branch(args, if_true=int(attributes[0]), if_false=int(attributes[1]))
        case Return.op:
            return Return(args)
        case Alloca.op:
            return Alloca(result=result, element_type=Type(attributes[0]), count=int(attributes[1]))
        case Table.op:
            type_ = Type(attributes[0])
            return Table(
                result=result, element_type=type_, values=tuple(_scalar(x, type_) for x in attributes[1])
            )
        case Store.op:
            return Store(args)
        case Check.op:
            return Check(args, message=str(attributes))
        case Expect.op:
            return Expect(args)
        case Tick.op:
            return Tick(args)
    if result is None:
        raise ValueError(f"The instruction {op!r} has no result.")
    instr = computation(op, args, result)
    if isinstance(instr, Operation) and attributes:
        return replace(instr, slot=Slot(int(attributes[0]), str(attributes[1])))
    return instr


def write_function(function: Function) -> dict[str, Any]:
    def instruction(instr: Instr) -> list[Any]:
        return [
            instr.op,
            list(map(_write_operand, instr.args)),
            instr.result and _write_operand(instr.result),
            _write_attributes(instr),
            write_location(instr.location),
            sorted(instr.flags),
        ]

    return {
        "name": function.name,
        "params": [
            [
                p.name,
                p.type,
                list(map(_write_operand, (p.value, *p.shape))),
                p.written,
                p.default,
                p.extent,
                p.made,
            ]
            for p in function.params
        ],
        "results": function.results,
        "blocks": [[block.label, list(map(instruction, block.instrs))] for block in function.blocks],
        "names": list(function.names.items()),
    }


def read_function(data: dict[str, Any]) -> Function:
    def instruction(op: str, args: Any, result: Any, attributes: Any, location: Any, flags: Any) -> Instr:
        operands, value = tuple(map(_read_operand, args)), _read_value(result) if result else None
        return replace(
            _instruction(op, operands, value, attributes),
            location=read_location(location),
            flags=frozenset(flags),
        )

    def param(
        name: str, type_: str, values: Any, written: bool, default: Any, extent: Any, made: Any
    ) -> Param:
        value, *shape = map(_read_value, values)
        own = None if default is None else _scalar(default, Type(type_))
        axes = tuple(n if isinstance(n, int) else (str(n[0]), int(n[1])) for n in made)
        return Param(
            str(name), Type(type_), value, tuple(shape), bool(written), own, extent and int(extent), axes
        )

    return Function(
        str(data["name"]),
        tuple(param(*row) for row in data["params"]),
        tuple(map(Type, data["results"])),
        tuple(Block(int(label), tuple(instruction(*row) for row in rows)) for label, rows in data["blocks"]),
        {int(key): str(name) for key, name in data["names"]},
    )
