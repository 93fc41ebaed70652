"""Finds the text that gives a value of the kernel at a place in the user's function."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from poseidon_lab.frontends.llvm.rereading import Place, Position
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Load, Phi, Store
from poseidon_lab.ir.types import PTR
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.patches.c import places
from poseidon_lab.patches.c.slots import Slot, variables_of
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import Statement


def with_names_after_loops(function: Function) -> Function:
    """Name each phi that gives a loop's variable after the loop, or its first value if the loop never ran."""
    names = dict(function.names)
    for header, body in cfg.loops(function).items():
        for carried in function.block[header].phis:
            if carried.value.id not in function.names:
                continue
            readers = [user for arg in carried.args if isinstance(arg, Value) for user in function.users[arg]]
            for phi in readers:
                is_after = isinstance(phi, Phi) and function.home[phi.value] not in body
                if is_after and set(phi.args) == set(carried.args):
                    names.setdefault(phi.value.id, function.names[carried.value.id])
    return replace(function, names=names)


class Order:
    """The order in which a function's instructions run."""

    def __init__(self, function: Function) -> None:
        self._dominator = cfg.immediate_dominators(function)
        self.loops = cfg.loops(function)
        # Equal instructions may stand in several places, so they are told apart by identity.
        self._labels = {id(instr): block.label for block in function.blocks for instr in block.instrs}
        self._ranks = {id(instr): rank for rank, instr in enumerate(function.instructions())}

    def rank(self, instr: Instr | None) -> int:
        """Return an instruction's position in the function. None stands for an argument."""
        return self._ranks[id(instr)] if instr else -1

    def label(self, instr: Instr) -> int:
        return self._labels[id(instr)]

    def precedes(self, first: Instr | None, second: Instr) -> bool:
        """Whether `first` has run whenever `second` does."""
        if first is None:
            return True
        is_earlier = self.rank(first) < self.rank(second)
        return is_earlier and cfg.dominates(self._dominator, self.label(first), self.label(second))

    def may_run_between(self, instr: Instr, first: Instr | None, second: Instr) -> bool:
        if self.rank(first) < self.rank(instr) < self.rank(second):
            return True
        around = [
            body for body in self.loops.values() if self.label(second) in body and self.label(instr) in body
        ]
        return any(first is None or self.label(first) not in body for body in around)


class Scope:
    """`defining` has the slot of each value that is a root."""

    def __init__(self, source: Source, written: Function, defining: Mapping[Value, Slot]) -> None:
        self._source = source
        self._text = source.text
        self._written = written
        self._defining = defining
        self.order = Order(written)
        self._holders: dict[tuple[str, int], list[Value]] = {}
        for value in written.home:
            for variable in variables_of(written, value):
                self._holders.setdefault(variable, []).append(value)
        self._stores = [instr for instr in written.instructions() if isinstance(instr, Store)]
        self._param_names: dict[Operand, str] = {param.value: param.name for param in written.params}

    def variables(self, slot: Slot, anchor: Instr) -> Iterator[tuple[Value, str]]:
        """Yield the values that variables hold when the slot computes `anchor`, each with its variable."""
        visible = {}
        for name, line in sorted(self._holders, key=lambda variable: variable[1]):
            if self._is_visible(name, line, slot):
                visible[name] = line
        for name, line in visible.items():
            earlier = [
                value for value in self._holders[name, line] if self._is_set_before(value, slot, anchor)
            ]
            own = [value for value in earlier if variables_of(self._written, value)[0][0] == name]
            # A variable that is set once may be a mere copy of another.
            is_constant = len(self._source.assignments.get(name, [])) <= 1 and len(earlier) == 1
            candidates = earlier if is_constant else own
            if candidates and candidates[-1].type is not PTR and self._is_current(name, candidates[-1], slot):
                yield candidates[-1], name

    def _is_visible(self, name: str, line: int, slot: Slot) -> bool:
        text = self._text
        if name in self._source.reading.parameters and line <= text.line(self._source.body.run.start):
            return True
        for index in range(self._source.body.run.start, slot.extent.start):
            if text[index] == name and text.line(index) == line:
                return slot.run.start in self._block_of(index).run
        return False

    def _block_of(self, token: int) -> Statement:
        """Return the statement within which whatever stands at the token has been run or declared."""
        statement = self._source.body.innermost(token)
        return statement.parent if statement.kind == "simple" and statement.parent else statement

    def _is_set_before(self, value: Value, slot: Slot, anchor: Instr) -> bool:
        instr = self._written.definition.get(value)
        if not self.order.precedes(instr, anchor):
            return False
        # clang may have moved a later statement up. In an unrolled loop, it is that of the pass before.
        own_slot = self._defining.get(value)
        return (
            own_slot is None or own_slot.run.stop <= slot.extent.start or self._share_a_loop(own_slot, slot)
        )

    def _share_a_loop(self, first: Slot, second: Slot) -> bool:
        return any(
            each.kind == "loop" and first.run.start in each.run for each in second.statement.ancestors()
        )

    def _is_current(self, name: str, value: Value, slot: Slot) -> bool:
        """Whether the text agrees that nothing has set the variable since it got this value."""
        instr = self._written.definition.get(value)
        writes = self._source.assignments.get(name, [])
        if instr is None:
            is_copy = name not in self._source.reading.parameters
            return len(writes) == 1 if is_copy else self.is_unchanged(name, self._source.body.run.start, slot)
        own_slot = self._defining.get(value)
        if own_slot and own_slot.run.stop <= slot.extent.start and len(writes) > 1:
            return self.is_unchanged(name, own_slot.run.stop, slot)
        if isinstance(instr, Phi) and self.order.label(instr) in self.order.loops:
            loops = [each for each in slot.statement.ancestors() if each.kind == "loop"]
            setting = next((loop for loop in loops if any(write in loop.run for write in writes)), None)
            if setting and self.order.label(instr) in self._headers_around(slot):
                return not any(setting.children[0].run.start <= write < slot.extent.start for write in writes)
        return True

    def _headers_around(self, slot: Slot) -> set[int]:
        """Return the headers of the kernel's loops that hold an instruction of the slot."""
        labels = {
            self.order.label(instr)
            for instr in self._written.instructions()
            if self._source.token_of(instr.location) in slot.extent and not isinstance(instr, Phi)
        }
        return {header for header, body in self.order.loops.items() if not body.isdisjoint(labels)}

    def is_unchanged(self, name: str, since: int, slot: Slot) -> bool:
        """Whether nothing sets a variable between a token and the slot."""
        between = [range(since, slot.extent.start)]
        between += [
            each.run for each in slot.statement.ancestors() if each.kind == "loop" and since not in each.run
        ]
        return not any(write in run for write in self._source.assignments.get(name, []) for run in between)

    def place(self, value: Operand, slot: Slot) -> Place | None:
        """Return where a parameter or a table is, if its variable still has the value that it had at the start."""
        name = self._param_names.get(value)
        if name is None and isinstance(value, Value):
            name = self._written.names.get(value.id)
        place = self._source.reading.places.get(name or "")
        if place is None or not place.variable.replace("::", "").isidentifier():
            return None
        is_fixed = place.is_global and place.type.kind != "pointer"
        return (
            place
            if is_fixed or self.is_unchanged(place.variable, self._source.body.run.start, slot)
            else None
        )

    def repetition(self, load: Load, slot: Slot, result: Operand) -> Load | None:
        """Return the slot's own load of the same element on the way to `result`, which the kernel has dropped."""
        loads = [
            each
            for each in self._source.reading.repeated_loads.get(load.value, [])
            if self._source.token_of(each.location) in slot.extent and _is_at_its_own_text(each)
        ]
        earlier = [each for each in loads if isinstance(result, Value) and each.value.id <= result.id]
        return earlier[-1] if earlier else None

    def first_read(self, load: Load, slot: Slot) -> tuple[Statement, str] | None:
        """Return the earlier statement that makes a load whenever it runs, and its text for the element."""
        text = self._text
        token = self._source.token_of(load.location)
        if token is None or token >= slot.statement.run.start or not _is_at_its_own_text(load):
            return None
        statement = self._source.body.innermost(token)
        run = self._lvalue_at(token)
        is_conditional = any(text[index] in ("?", "&&", "||", "++", "--") for index in statement.run)
        if not run or is_conditional or statement.kind != "simple" or text[statement.run.start - 1] == ":":
            return None
        if self._is_whole_struct(load, run):
            return None
        writes = [write for name in text.names(run) for write in self._source.assignments.get(name, [])]
        if any(write in statement.run for write in writes) or slot.run.start not in self._block_of(token).run:
            return None
        return statement, text.spelled(run)

    def may_read_again(self, load: Load, slot: Slot, anchor: Instr) -> bool:
        """Whether an element still has, at the slot, the value that a load gives. The load may be a new one."""
        original = self._written.definition.get(load.value)
        if not isinstance(original, Load):
            original = None
        elif self._source.token_of(original.location) in slot.extent and _is_at_its_own_text(original):
            return True
        where = self._source.reading.places
        array = where.get(self._param_names.get(load.pointer, ""))
        for store in self._stores:
            if store is anchor or not self._may_intervene(store, original, slot, anchor):
                continue
            other = where.get(self._param_names.get(store.pointer, ""))
            if store.pointer == load.pointer or (array and other and places.may_overlap(array, other)):
                return False
        return True

    def _may_intervene(self, store: Store, load: Load | None, slot: Slot, anchor: Instr) -> bool:
        # clang may have moved the slot's arithmetic in front of a store that precedes it in the text.
        token = self._source.token_of(store.location)
        is_passed = (
            token is not None
            and token < slot.extent.start
            and self.order.rank(store) > self.order.rank(anchor)
        )
        if is_passed and self.order.label(store) == self.order.label(anchor):
            loaded_at = self._source.token_of(load.location) if load else None
            return loaded_at is None or token is None or loaded_at < token
        return self.order.may_run_between(store, load, anchor)

    def element_text(self, load: Load, slot: Slot) -> str | None:
        """Return the user's own text for what a load reads, if that means the same element at the slot."""
        text = self._text
        token = self._source.token_of(load.location)
        if token is None or token >= slot.run.stop or not _is_at_its_own_text(load):
            return None
        run = slot.target if token == slot.operator else self._lvalue_at(token)
        if not run or self._is_whole_struct(load, run) or slot.run.start not in self._block_of(token).run:
            return None
        if any(text[index] in ("++", "--", "=") for index in run):
            return None
        names = text.names(run)
        if not all(self.is_unchanged(name, run.stop, slot) for name in names if token < slot.extent.start):
            return None
        return f"({text.spelled(run)})" if text[run.start] == "*" else text.spelled(run)

    def _is_whole_struct(self, load: Load, run: range) -> bool:
        """Whether the text copies a struct, of which the load is only one member."""
        place = self._source.reading.places.get(self._param_names.get(load.pointer, ""))
        if place is None or (place.type.target or place.type).kind != "struct" or place.variable == "this":
            return False
        return self._text.find(run, [".", "->"]) is None

    def _lvalue_at(self, token: int) -> range | None:
        """Return the chain of names, subscripts and members that has this token, with a `*` in front of it."""
        text = self._text
        start = token
        stop = text.after(token + 1) if text[token] == "*" else token + 1
        if text[token] != "*" and (not text.is_name(token) or text[stop] == "("):
            return None
        while text[start - 1] in (".", "->", "::"):
            start -= 2
            while text[start] == "]":
                start = text.partner(start) - 1
            if not text.is_name(start):
                return None
        while text[stop] in ("[", ".", "->", "::"):
            stop = text.after(stop) if text[stop] == "[" else stop + 2
        return None if text[stop] in ("(", "++", "--") else range(start, stop)


def _is_at_its_own_text(load: Load) -> bool:
    position = load.location
    return (
        isinstance(position, Position)
        and position.instruction.startswith("load ")
        and not position.is_inlined
    )
