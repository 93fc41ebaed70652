"""Takes a function out of SSA form: each value is either nested into its one use, or gets a variable.

Values that the user named alike share a variable unless their live ranges overlap, as in a register allocator's
coalescing. So the printed source has the user's own names, and few copies.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from poseidon_lab.ir import naming
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Alloca, Computation, Instr, Load, Phi, Store, Terminator
from poseidon_lab.ir.types import I64, PTR
from poseidon_lab.ir.values import Operand, Value

# At most this many operations are nested into one operand, which keeps a line short enough to read.
_MAX_NESTED = 12
# Only the passes in `tidying` set these two flags. An instruction with the first must be printed within the expression
# that reads it, which may not evaluate it. A comparison with the second only asks whether a number is finite.
IN_PLACE = "in_place"
IS_FINITE = "is_finite"
# A counter that would be called i within a loop over another i takes the first of these that is free.
_INNER_COUNTERS = "jklm"


@dataclass(frozen=True)
class Variables:
    """Says how each of a function's values appears in printed source."""

    function: Function
    # These values are written out where they are used.
    inlined: Mapping[Value, Computation]
    # This gives the variable of every other value.
    names: Mapping[Value, str]

    def read_by(self, operands: Iterable[Operand]) -> set[str]:
        """Name the variables that the printed form of these operands reads."""
        return {self.names[value] for value in _values_read(operands, self.inlined)}

    def computation(self, source: object) -> Computation | None:
        """Return the instruction that is printed for an operand or for an assignment's source, if there is one."""
        if isinstance(source, Value):
            return self.inlined.get(source)
        return source if isinstance(source, Computation) else None

    def name_of(self, operand: Operand) -> str | None:
        """Return the operand's variable, or None if it is a constant or is inlined."""
        return self.names.get(operand) if isinstance(operand, Value) else None

    def written_out(self, operands: Iterable[Operand]) -> list[Computation]:
        """Return the inlined instructions that the printed form of these operands consists of, operands first."""
        instrs = []
        for operand in operands:
            if instr := self.computation(operand):
                instrs += [*self.written_out(instr.args), instr]
        return instrs


def allocate(function: Function, identifier: Callable[[str], str] = naming.identifier) -> Variables:
    """Decide which of the function's values are inlined, and give each of the rest a variable.

    `identifier` makes a name safe in the language.
    """
    inlined = inlined_values(function)
    return Variables(function, inlined, _variable_names(function, inlined, identifier))


def inlined_values(function: Function) -> dict[Value, Computation]:
    inlined: dict[Value, Computation] = {}
    for block in function.blocks:
        inlined |= _inlined_in(block, function)
    return inlined


def _inlined_in(block: Block, function: Function) -> dict[Value, Computation]:
    """Choose the block's values to inline: those that the user did not name, and whose one use is in the block too.

    A value is not inlined if the expression would grow too long, or if that would move a load past a write.
    """
    # Equal instructions may stand in several places, so they are told apart by identity.
    positions = {id(instr): position for position, instr in enumerate(block.instrs)}
    writes = [position for position, instr in enumerate(block.instrs) if isinstance(instr, Store | Alloca)]
    inlined: dict[Value, Computation] = {}
    sizes: dict[Operand, int] = {}
    holding_loads: set[Operand] = set()
    for position, instr in enumerate(block.instrs):
        if not isinstance(instr, Computation):
            continue
        value = instr.value
        if len(function.users[value]) != 1 or value.id in function.names:
            continue
        (user,) = function.users[value]
        used_at = _position_of_use(value, user, block, positions)
        if used_at is None:
            continue
        size = 1 + sum(sizes.get(operand, 0) for operand in instr.args)
        # A phi or a terminator ends the expression anyway, so a variable would shorten nothing.
        if size > _MAX_NESTED and not isinstance(user, Phi | Terminator) and IN_PLACE not in instr.flags:
            continue
        holds_load = isinstance(instr, Load) or not holding_loads.isdisjoint(instr.args)
        # Inlining moves a load to its use, and it must not pass a write on the way.
        if holds_load and any(position < write < used_at for write in writes):
            continue
        inlined[value] = instr
        sizes[value] = size
        if holds_load:
            holding_loads.add(value)
    return inlined


def _position_of_use(value: Value, user: Instr, block: Block, positions: Mapping[int, int]) -> int | None:
    """Return the position in `block` at which the instruction `user` reads the value, or None if it is elsewhere."""
    if not isinstance(user, Phi):
        return positions.get(id(user))
    # A phi reads an operand at the end of the block that the operand comes from.
    source = user.sources[user.args.index(value)]
    return len(block.instrs) if source == block.label else None


def _values_read(operands: Iterable[Operand], inlined: Mapping[Value, Computation]) -> set[Value]:
    """Return the values with variables that these operands read, through any that are inlined."""
    values: set[Value] = set()
    for operand in operands:
        if not isinstance(operand, Value):
            continue
        if operand in inlined:
            values |= _values_read(inlined[operand].args, inlined)
        else:
            values.add(operand)
    return values


@dataclass
class _Variable:
    name: str
    values: list[Value]

    def can_hold(self, value: Value, interfering: Set[Value]) -> bool:
        """Tell whether `value` has this variable's type, and interferes with none of the values in it."""
        return self.values[0].type is value.type and interfering.isdisjoint(self.values)


def _variable_names(
    function: Function, inlined: Mapping[Value, Computation], identifier: Callable[[str], str]
) -> dict[Value, str]:
    """Return the name of a variable for each value that is not inlined.

    A value shares a variable that was made for the same name in the user's source and can hold it: if possible one
    that saves a copy, and else the first. Otherwise it gets a new variable. Values without a name are called t1, t2 and
    so on.
    """
    interference = _Interference(function, inlined).of_each_value()
    names: dict[Value, str] = {}
    # Interference is known only among values of one name, so only those share a stem's variables.
    by_stem: dict[tuple[str | None, str], list[_Variable]] = defaultdict(list)
    taken = {naming.function_name(function.name)}
    temporaries = 0
    for value in function.home:
        if value in inlined:
            continue
        user_name = function.names.get(value.id)
        stem = identifier(user_name) if user_name else ""
        partners = [names[each] for each in _joined_by_phis(value, function) if each in names]
        variable = _holder(by_stem[user_name, stem], value, interference[value], partners)
        carried = [other.name for other in by_stem[user_name, stem] if other.name in partners]
        if variable is None and carried and not isinstance(function.definition_of(value), Phi):
            # It is the next value of a variable whose present value is still needed.
            stem = f"next_{carried[0]}"
            variable = _holder(by_stem[user_name, stem], value, interference[value], partners)
        if variable is None:
            if user_name is None:
                temporaries += 1
            is_inner_counter = stem == "i" and stem in taken and value.type is I64 and not carried
            wanted = _free_counter(function, taken) if is_inner_counter else stem
            variable = _Variable(naming.unused(wanted or f"t{temporaries}", taken), [])
            taken.add(variable.name)
            # A temporary is not shared, and neither is an array, since C declares each of those once.
            if user_name and value.type is not PTR:
                by_stem[user_name, stem].append(variable)
        variable.values.append(value)
        names[value] = variable.name
    return names


def _joined_by_phis(value: Value, function: Function) -> list[Value]:
    """Return the phis that read the value, and its own operands if it is a phi."""
    instr = function.definition_of(value)
    operands = [arg for arg in instr.args if isinstance(arg, Value)] if isinstance(instr, Phi) else []
    return operands + [user.value for user in function.users[value] if isinstance(user, Phi)]


def _holder(
    variables: Sequence[_Variable], value: Value, interfering: Set[Value], preferred: Container[str]
) -> _Variable | None:
    """Return one of the variables that can hold the value: one with a preferred name if possible, or else the first."""
    holders = [variable for variable in variables if variable.can_hold(value, interfering)]
    return min(holders, key=lambda variable: variable.name not in preferred, default=None)


def _free_counter(function: Function, taken: Set[str]) -> str:
    in_use = {*taken, *function.names.values()}
    return next((letter for letter in _INNER_COUNTERS if letter not in in_use), "i")


class _Interference:
    """Finds the values of one name that cannot share a variable, by the usual backward analysis of liveness.

    Two values interfere if one is still needed where the other is assigned.
    """

    def __init__(self, function: Function, inlined: Mapping[Value, Computation]) -> None:
        self._function = function
        self._inlined = inlined
        self._interfering: dict[Value, set[Value]] = {value: set() for value in function.home}
        self._live_in: dict[int, set[Value]] = {block.label: set() for block in function.blocks}

    def of_each_value(self) -> dict[Value, set[Value]]:
        """Iterate liveness to a fixed point, and return for each value the values that it interferes with."""
        changed = True
        while changed:
            changed = False
            for block in reversed(self._function.blocks):
                live = self._walk_backwards(block)
                if live != self._live_in[block.label]:
                    self._live_in[block.label] = live
                    changed = True
        return self._interfering

    def _walk_backwards(self, block: Block) -> set[Value]:
        """Note the interference at each of the block's assignments, and return what is live on entry to it."""
        live = self._live_out(block)
        for instr in reversed(block.instrs):
            if isinstance(instr, Phi) or instr.result in self._inlined:
                continue
            if instr.result:
                self._note(instr.result, live)
                live.discard(instr.result)
            live |= _values_read(instr.args, self._inlined)
        # The phis are assigned all at once on entry, and so are the function's arguments.
        assigned = {phi.value for phi in block.phis}
        if block is self._function.entry_block:
            assigned.update(self._function.argument_values)
        for value in assigned:
            self._note(value, live | assigned)
        return live - assigned

    def _live_out(self, block: Block) -> set[Value]:
        """Return the values that are live at the block's end, including its operands of its successors' phis."""
        live: set[Value] = set()
        for target in block.successors:
            phi_operands = [operand for _, operand in self._function.block[target].edge_copies(block.label)]
            live |= self._live_in[target] | _values_read(phi_operands, self._inlined)
        return live

    def _note(self, assigned: Value, live: Iterable[Value]) -> None:
        """Record that `assigned` interferes with each live value of the same name in the user's source."""
        user_names = self._function.names
        if assigned.id not in user_names:
            return
        for other in live:
            if user_names.get(other.id) == user_names[assigned.id]:
                self._interfering[assigned].add(other)
                self._interfering[other].add(assigned)
