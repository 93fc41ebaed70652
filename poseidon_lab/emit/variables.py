"""From SSA values to the variables and nested expressions of readable source."""

from collections.abc import Iterable
from dataclasses import dataclass

from poseidon_lab.ir import naming
from poseidon_lab.ir.function import Block, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Phi

# The most operations that are nested into one operand.
_MAX_NESTED = 12


@dataclass(frozen=True)
class Variables:
    function: Function
    # Values that are written out where they are used.
    inlined: frozenset[Value]
    # The variable of every other value. Values that the user called alike share one where they can.
    names: dict[Value, str]

    def reads(self, operands: Iterable[Operand]) -> set[Value]:
        return _reads(self.function, self.inlined, operands)


def allocate(function: Function) -> Variables:
    inlined = frozenset(value for block in function.blocks for value in _inlined(function, block))
    clashes = _interference(function, inlined)
    names: dict[Value, str] = {}
    sharing: dict[str, list[Value]] = {}
    stems: dict[str, list[str]] = {}
    taken = {naming.function_name(function.name)}
    temporaries = 0
    for value in function.home:
        if value in inlined:
            continue
        stem = function.names.get(value.id)
        for name in stems.get(stem or "", []):
            if sharing[name][0].type is value.type and clashes[value].isdisjoint(sharing[name]):
                break
        else:
            temporaries += stem is None
            name = naming.unused(naming.identifier(stem or f"t{temporaries}"), taken)
            taken.add(name)
            if stem and value.type != "ptr":
                stems.setdefault(stem, []).append(name)
        names[value] = name
        sharing.setdefault(name, []).append(value)
    return Variables(function, inlined, names)


def _inlined(function: Function, block: Block) -> list[Value]:
    position = {id(instr): index for index, instr in enumerate(block.instrs)}
    writes = [i for i, instr in enumerate(block.instrs) if instr.op in ("store", "alloca")]
    size: dict[Operand, int] = {}
    reads_memory: set[Operand] = set()
    for index, instr in enumerate(block.instrs):
        if instr.result is None or instr.op in ("phi", "alloca", "table"):
            continue
        value, (user, *others) = instr.result, function.users[instr.result] or [instr, instr]
        if others or value.id in function.names:
            continue
        used_at = _position(user, value, block, position)
        nested = 1 + sum(size.get(arg, 0) for arg in instr.args)
        loads = instr.op == "load" or not reads_memory.isdisjoint(instr.args)
        if used_at is None or (nested > _MAX_NESTED and user.op not in ("ret", "branch", "phi")):
            continue
        if not (loads and any(index < write < used_at for write in writes)):
            size[value] = nested
            reads_memory |= {value} if loads else set()
    return [value for value in size if isinstance(value, Value)]


def _position(user: Instr, value: Value, block: Block, position: dict[int, int]) -> int | None:
    """Where in `block` the user reads the value; a phi reads at the end of its predecessor."""
    if isinstance(user, Phi):
        return len(block.instrs) if user.sources[user.args.index(value)] == block.label else None
    return position.get(id(user))


def _reads(function: Function, inlined: frozenset[Value], operands: Iterable[Operand]) -> set[Value]:
    found: set[Value] = set()
    for operand in operands:
        if isinstance(operand, Value):
            found |= (
                _reads(function, inlined, function.definition[operand].args)
                if operand in inlined
                else {operand}
            )
    return found


def _interference(function: Function, inlined: frozenset[Value]) -> dict[Value, set[Value]]:
    """Two values clash if one is still needed where the other is assigned."""
    clashes: dict[Value, set[Value]] = {value: set() for value in function.home}
    live_in: dict[int, set[Value]] = {block.label: set() for block in function.blocks}

    def clash(value: Value, live: Iterable[Value]) -> None:
        for other in live:
            if function.names.get(other.id, 0) == function.names.get(value.id):
                clashes[value].add(other)
                clashes[other].add(value)

    changed = True
    while changed:
        changed = False
        for block in reversed(function.blocks):
            live: set[Value] = set()
            for target in block.successors:
                sources = (source for _, source in function.block[target].edge_copies(block.label))
                live |= live_in[target] | _reads(function, inlined, sources)
            for instr in reversed(block.instrs):
                if instr.op != "phi" and instr.result not in inlined:
                    if instr.result:
                        clash(instr.result, live)
                        live.discard(instr.result)
                    live |= _reads(function, inlined, instr.args)
            defined = {phi.value for phi in block.phis}
            if block is function.blocks[0]:
                defined |= {value for param in function.params for value in (param.value, *param.shape)}
            for value in defined:
                clash(value, live | defined)
            changed |= live_in[block.label] != live - defined
            live_in[block.label] = live - defined
    return clashes
