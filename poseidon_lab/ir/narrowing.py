"""After a change of format: values stay in their own format through phis, selects, tests and local memory."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Alloca, Cast, Phi
from poseidon_lab.ir.types import DOUBLE_DOUBLE, EMULATED, F32, F64, Type, round_to

_MERGES = ("phi", "select")


def _source(function: Function, operand: Operand) -> Operand | None:
    """The float that `operand` is a conversion of, unless that conversion is meant to round."""
    instr = function.definition.get(operand) if isinstance(operand, Value) else None
    if not instr or instr.op != "cast" or not (instr.args[0].type.is_float and operand.type.is_float):
        return None
    inner = instr.args[0].type
    whole = inner.format.precision <= operand.type.format.precision or inner is DOUBLE_DOUBLE
    return instr.args[0] if whole or (inner in EMULATED and operand.type is F64) else None


def _arms(instr: Instr) -> tuple[Operand, ...]:
    return instr.args[instr.op == "select" :]


def keep_formats(function: Function) -> Function:
    types = {i.args[0].type for i in function.instructions() if i.result and _source(function, i.value)}
    for type_ in sorted(types):
        function = _skip_round_trips(_merge_in(_stage_in(function, type_), type_))
    return passes.tidy(passes.share_common_values(passes.tidy(function))) if types else function


def _skip_round_trips(function: Function) -> Function:
    same: dict[Value, Operand] = {}

    def change(instr: Instr) -> Iterator[Instr]:
        sources = [_source(function, arg) for arg in instr.args]
        if instr.op == "cast" and sources[0] and sources[0].type is instr.value.type:
            same[instr.value] = sources[0]
        elif instr.op in ("lt", "le", "gt", "ge") and any(s and s.type is F32 for s in sources):
            narrow = [
                _threshold(instr.op, i, a) if isinstance(a, Const) else sources[i]
                for i, a in enumerate(instr.args)
            ]
            if all(arg and arg.type is F32 for arg in narrow):
                instr = instr.with_args(filter(None, narrow))
        yield instr

    return passes.replace_values(function.map_instructions(change), same)


def _threshold(op: str, position: int, constant: Const) -> Const:
    """The binary32 number that divides binary32 numbers just as the constant does."""
    upwards, near = (op in ("lt", "ge")) == (position == 1), round_to(constant.value, F32)
    if near < constant.value if upwards else near > constant.value:
        with np.errstate(over="ignore"):
            near = float(np.nextafter(np.float32(near), np.float32(math.inf if upwards else -math.inf)))
    return Const(near, F32)


def _merge_in(function: Function, type_: Type) -> Function:
    """Gives a twin in `type_` to each phi or select that such values reach."""

    def comes_in_type(operand: Operand) -> bool:
        return bool((source := _source(function, operand)) and source.type is type_)

    merges = {i.value: i for i in function.instructions() if i.op in _MERGES and i.value.type in (F32, F64)}
    reached: dict[Operand, Instr] = {}
    while more := {
        value: instr
        for value, instr in merges.items()
        if value not in reached and any(arm in reached or comes_in_type(arm) for arm in _arms(instr))
    }:
        reached.update(more.items())

    def fits(arm: Operand) -> bool:
        if type_ is DOUBLE_DOUBLE or arm in whole or comes_in_type(arm):
            return True
        return isinstance(arm, Const) and round_to(arm.value, type_) == arm.value

    # A twin that loses nothing replaces the original. Another serves only those who would convert.
    whole = set(reached)
    while lossy := {value for value in whole if not all(map(fits, _arms(reached[value])))}:
        whole -= lossy
    builder, new = Builder.extending(function), dict[Value, Operand]()
    twins: dict[Operand, Operand] = {value: builder.value(type_) for value in reached}
    on_edges = {
        (source, arm): builder.value(type_)
        for instr in reached.values()
        for source, arm in zip(instr.sources if isinstance(instr, Phi) else (), instr.args)
        if isinstance(arm, Value) and arm not in reached and not comes_in_type(arm)
    }
    waiting: list[Value] = []
    last = {id(block.instrs[-1]): block.label for block in function.blocks}

    def twin(arm: Operand, source: int | None = None) -> Operand:
        known = twins.get(arm) or (_source(function, arm) if comes_in_type(arm) else None)
        return known or on_edges.get((source, arm)) or builder.cast(arm, type_)  # type: ignore[arg-type]

    def visit(instr: Instr) -> None:
        while waiting and instr.op != "phi":
            value = waiting.pop()
            new[value] = builder.cast(twins[value], value.type)
        for (source, arm), result in on_edges.items() if id(instr) in last else ():
            if source == last[id(instr)]:
                builder.append(Cast((arm,), result, location=instr.location))
        if instr.result in reached:
            arms = [
                twin(arm, source)
                for arm, source in zip(
                    _arms(instr), instr.sources if isinstance(instr, Phi) else (None, None)
                )
            ]
            own = twins[instr.value]
            assert isinstance(own, Value)
            builder.append(replace(instr, args=(*instr.args[: instr.op == "select"], *arms), result=own))
            builder.names |= (
                {own.id: function.names[instr.value.id]} if instr.value.id in function.names else {}
            )
            waiting.extend([instr.value] * (instr.value in whole))
        elif instr.op == "cast" and instr.args[0] in reached and instr.value.type is type_:
            new[instr.value] = twins[instr.args[0]]
        builder.append(instr)

    if not reached:
        return function
    builder.copy(function, visit)
    return passes.replace_values(builder.finish(function.name, function.results), new)


def _stage_in(function: Function, type_: Type) -> Function:
    """A local array whose every load is converted to `type_` is kept in `type_`."""
    staged: set[Operand] = set()
    for array in (
        i.value for i in function.instructions() if isinstance(i, Alloca) and i.element_type is F64
    ):
        readers = [
            u for load in function.users[array] if load.op == "load" for u in function.users[load.value]
        ]
        is_multiplied = any(user.op == "product" for user in function.users[array])
        if (
            readers
            and not is_multiplied
            and all(user.op == "cast" and user.value.type is type_ for user in readers)
        ):
            staged.add(array)
    builder, new = Builder.extending(function), dict[Value, Operand]()

    def visit(instr: Instr) -> None:
        if isinstance(instr, Alloca) and instr.result in staged:
            instr = replace(instr, element_type=type_)
        elif instr.op == "store" and instr.args[0] in staged:
            instr = instr.with_args([*instr.args[:2], builder.cast(instr.args[2], type_)])
        elif instr.op == "load" and instr.args[0] in staged:
            loaded = builder.load(type_, *instr.args)
            return new.update({user.value: loaded for user in function.users[instr.value]})
        builder.append(instr)

    if not staged:
        return function
    builder.copy(function, visit)
    return passes.replace_values(builder.finish(function.name, function.results), new)


def stored_in(function: Function, type_: Type) -> Function:
    """The same, but its binary64 arguments, buffers and results are kept in `type_`."""
    builder, new = Builder.extending(function), dict[Value, Operand]()
    arrays = {param.value for param in function.params if param.rank and param.type is F64}
    scalars = {p.value: builder.value(type_) for p in function.params if not p.rank and p.type is F64}
    builder.params = [
        replace(p, type=type_, value=scalars.get(p.value, p.value)) if p.type is F64 else p
        for p in function.params
    ]
    builder.names |= {own.id: function.names[value.id] for value, own in scalars.items()}

    def narrowed(operand: Operand) -> Operand:
        return builder.cast(operand, type_) if operand.type is F64 else operand

    def visit(instr: Instr) -> None:
        while scalars:
            value, own = scalars.popitem()
            builder.append(Cast((own,), value))
        if instr.op == "load" and instr.args[0] in arrays:
            new[instr.value] = builder.cast(builder.load(type_, *instr.args), F64)
        elif instr.op == "ret" or (instr.op == "store" and instr.args[0] in arrays):
            instr = instr.with_args(list(map(narrowed, instr.args)))
        builder.append(instr)

    builder.copy(function, visit)
    results = [type_ if own is F64 else own for own in function.results]
    return passes.replace_values(builder.finish(function.name, results), new)
