"""Functions as JSON data, for stored studies.

Reading coerces every number to its type, since numbers end up in generated code and a file may hold anything.
"""

from dataclasses import replace
from typing import Any, TypeAlias

from poseidon_lab.ir.expr import Expr, Flat, flatten, unflatten
from poseidon_lab.ir.extents import read_extent
from poseidon_lab.ir.function import Block, ComplexResults, Function, Param
from poseidon_lab.ir.instructions import (
    Alloca,
    Branch,
    Check,
    Expect,
    Instr,
    Jump,
    Operation,
    Phi,
    Return,
    Slot,
    Store,
    Table,
    Tick,
    computation,
)
from poseidon_lab.ir.types import BOOL, Type
from poseidon_lab.ir.values import Const, Location, Operand, Value

# An object is stored as the list of its fields, without their names.
Row: TypeAlias = list[Any]


def write_function(function: Function) -> dict[str, Any]:
    return {
        "name": function.name,
        "params": [_write_param(param) for param in function.params],
        "results": function.results,
        "blocks": [_write_block(block) for block in function.blocks],
        "names": list(function.names.items()),
        "complex": [function.complex_results.returned, function.complex_results.buffers],
        "true_extents": dict(function.true_extents),
    }


def read_function(data: dict[str, Any]) -> Function:
    # Files of the earlier formats have no complex results.
    returned, buffers = data.get("complex", [(), ()])
    return Function(
        name=str(data["name"]),
        params=tuple(map(_read_param, data["params"])),
        results=tuple(map(Type, data["results"])),
        blocks=tuple(map(_read_block, data["blocks"])),
        names={int(number): str(name) for number, name in data["names"]},
        complex_results=ComplexResults(tuple(map(int, returned)), tuple(map(str, buffers))),
        true_extents={name: tuple(map(int, each)) for name, each in data.get("true_extents", {}).items()},
    )


def write_expr(expr: Expr | None) -> Flat | None:
    return flatten(expr) if expr else None


def read_expr(rows: Flat | None) -> Expr | None:
    return unflatten(rows) if rows else None


def write_location(location: Location | None) -> Row | None:
    return [location.file, location.line, location.text] if location else None


def read_location(row: Row | None) -> Location | None:
    if not row:
        return None
    file, line, text = row
    return Location(str(file), int(line), str(text))


def _coerced(number: Any, type_: Type) -> float:
    """The number as the Python type that holds constants of `type_`."""
    if type_.is_float:
        return float(number)
    return bool(number) if type_ is BOOL else int(number)


def _write_operand(operand: Operand) -> Row:
    if isinstance(operand, Value):
        return [operand.type, operand.id]
    return [operand.type, _coerced(operand.value, operand.type), write_expr(operand.exact)]


def _read_operand(row: Row) -> Operand:
    """Read a value, whose row has two fields, or a constant, whose row has three."""
    if len(row) == 2:
        return _read_value(row)
    type_name, number, exact = row
    return Const(_coerced(number, Type(type_name)), Type(type_name), read_expr(exact))


def _read_value(row: Row) -> Value:
    type_name, number = row
    return Value(int(number), Type(type_name))


def _write_param(param: Param) -> Row:
    values = [_write_operand(value) for value in (param.value, *param.shape)]
    row = [param.name, param.type, values, param.written, param.default, param.extent, param.made]
    return [*row, param.short_axis] if param.short_axis else row


def _read_param(row: Row) -> Param:
    name, type_name, values, written, default, extent, made, *short_axis = row
    value, *shape = map(_read_value, values)
    return Param(
        name=str(name),
        type=Type(type_name),
        value=value,
        shape=tuple(shape),
        written=bool(written),
        default=None if default is None else _coerced(default, Type(type_name)),
        extent=None if extent is None else int(extent),
        made=tuple(map(read_extent, made)),
        short_axis=int(short_axis[0]) if short_axis else None,
    )


def _write_block(block: Block) -> Row:
    return [block.label, [_write_instruction(instr) for instr in block.instrs]]


def _read_block(row: Row) -> Block:
    label, instrs = row
    return Block(int(label), tuple(map(_read_instruction, instrs)))


def _write_instruction(instr: Instr) -> Row:
    return [
        instr.op,
        [_write_operand(arg) for arg in instr.args],
        _write_operand(instr.result) if instr.result else None,
        _write_attributes(instr),
        write_location(instr.location),
        sorted(instr.flags),
    ]


def _read_instruction(row: Row) -> Instr:
    op, args, result, attributes, location, flags = row
    operands = tuple(map(_read_operand, args))
    if result:
        instr = _instruction_with_result(op, operands, _read_value(result), attributes)
    else:
        instr = _instruction_without_result(op, operands, attributes)
    return replace(instr, location=read_location(location), flags=frozenset(flags))


def _write_attributes(instr: Instr) -> Any:
    """What the instruction holds besides its operands and its result.

    Only a kernel's own body is stored, so there is no case for the kinds that later stages add.
    """
    match instr:
        case Operation(slot=Slot() as slot):
            return [slot.rank, slot.signature]
        case Phi():
            return instr.sources
        case Jump() | Branch():
            return instr.targets
        case Alloca():
            return instr.element_type, instr.count, instr.zeroed
        case Table():
            return instr.element_type, instr.values
        case Check():
            return instr.message
    return None


def _instruction_with_result(op: str, args: tuple[Operand, ...], result: Value, attributes: Any) -> Instr:
    """Build an instruction that has a result. `attributes` is what `_write_attributes` gave for it."""
    match op:
        case Phi.op:
            return Phi(args, result, sources=tuple(map(int, attributes)))
        case Alloca.op:
            return _read_alloca(args, result, *attributes)
        case Table.op:
            type_name, numbers = attributes
            values = tuple(_coerced(number, Type(type_name)) for number in numbers)
            return Table(result=result, element_type=Type(type_name), values=values)
    instr = computation(op, args, result)
    if isinstance(instr, Operation) and attributes:
        rank, signature = attributes
        return replace(instr, slot=Slot(int(rank), str(signature)))
    return instr


def _read_alloca(
    args: tuple[Operand, ...], result: Value, type_name: str, count: int | None, zeroed: bool = True
) -> Alloca:
    """Build a local array. Files of the earlier formats do not store `zeroed`."""
    fixed_count = None if count is None else int(count)
    return Alloca(args, result, element_type=Type(type_name), count=fixed_count, zeroed=bool(zeroed))


def _instruction_without_result(op: str, args: tuple[Operand, ...], attributes: Any) -> Instr:
    """Build an instruction that has no result. `attributes` is what `_write_attributes` gave for it."""
    match op:
        case Store.op:
            return Store(args)
        case Check.op:
            return Check(args, message=str(attributes))
        case Expect.op:
            return Expect(args)
        case Tick.op:
            return Tick(args)
        case Jump.op:
            (target,) = attributes
            return Jump(target=int(target))
        case Branch.op:
            if_true, if_false = attributes
            return Branch(args, if_true=int(if_true), if_false=int(if_false))
        case Return.op:
            return Return(args)
    raise ValueError(f"The instruction {op!r} has no result.")
