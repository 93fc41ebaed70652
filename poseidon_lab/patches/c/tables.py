"""The user's globals that the kernel holds as tables of constants."""

import math
from dataclasses import replace

from poseidon_lab.frontends.llvm.rereading import Place
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    Table,
)
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Value
from poseidon_lab.patches.c import places
from poseidon_lab.patches.c.exits import AS_WRITTEN
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.tokens import CannotPatch

# A global with more numbers than this is not tested at every call.
_MOST_TESTED = 16


def changeable_tables(source: Source) -> list[tuple[Place, Table]]:
    """Return the globals that the kernel takes for constants, although another file may write them."""
    reading = source.reading
    tables = [instr for instr in reading.body.instructions() if isinstance(instr, Table)]
    named = [(reading.body.names.get(table.value.id, ""), table) for table in tables]
    return [
        (reading.places[name], table)
        for name, table in named
        if name in reading.mutable_tables and name in reading.places
    ]


def tests_of_globals(source: Source) -> list[str]:
    tests = []
    for place, table in changeable_tables(source):
        if len(table.values) > _MOST_TESTED or not all(map(math.isfinite, table.values)):
            raise CannotPatch(f"it takes {place.variable} for a constant. If it is one, declare it const")
        elements = places.elements(place)
        tests += [f"{elements(str(index), False)} != {value!r}" for index, value in enumerate(table.values)]
    return [f"if ({' || '.join(tests)}) {{", f"    goto {AS_WRITTEN};", "}"] if tests else []


def with_global_tables(function: Function, source: Source) -> Function:
    """Read a table from the user's own global, if the function names it or another file may change it."""
    reading = source.reading
    mentioned = source.text.names(source.body.run)
    params: list[Param] = []
    for value, instr in function.definition.items():
        name = function.names.get(value.id, "")
        place = reading.places.get(name)
        if (
            isinstance(instr, Table)
            and place
            and (name in reading.mutable_tables or place.variable in mentioned)
        ):
            length = Value(function.next_id + len(params), I64)
            params.append(Param(name, instr.element_type, value, shape=(length,)))
    tables = {param.value for param in params}
    function = function.map_instructions(lambda instr: [] if instr.result in tables else [instr])
    return replace(function, params=(*function.params, *params))
