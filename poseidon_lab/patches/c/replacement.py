"""The new code for one root of a slot, over the values that the user's variables hold there."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from poseidon_lab.emit.c import C_TYPES
from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Instr, Load, Operation, Phi, Table
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import I64, PTR, Type
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.patches.c import places
from poseidon_lab.patches.c.carried import kept_loops
from poseidon_lab.patches.c.layout import needs_braces
from poseidon_lab.patches.c.matching import Matching
from poseidon_lab.patches.c.printing import Element, Spelling
from poseidon_lab.patches.c.scope import Order, Scope
from poseidon_lab.patches.c.slicing import Slice, Slicer
from poseidon_lab.patches.c.slots import Slot
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import Statement, is_declaration
from poseidon_lab.patches.c.tokens import CannotPatch

# These cost about as much as arithmetic does. Any other call of the library costs about this many operations.
_CHEAP_CALLS = ("sqrt", "fabs", "fma", "neg", "fmax", "fmin")
_CALL_COST = 20
# A helper's parameter is named after its argument, up to this length.
_LONGEST_NAME = 20


@dataclass(frozen=True, eq=False)
class Root:
    """One copy of a slot: where the kernel computes it, and what the choice wants there."""

    slot: Slot
    # The slot is evaluated where this instruction of the kernel runs.
    anchor: Instr
    given: Operand
    wanted: Operand
    # For a value that is stored or returned, this has the identity of its reader, and its place among the operands.
    use: tuple[int, int] | None = None


def cost(instr: Instr | None) -> int:
    if not isinstance(instr, Operation):
        return 0
    return 1 if OPERATORS[instr.op].symbol or instr.op in _CHEAP_CALLS else _CALL_COST


class Replacer:
    """Cuts the code for roots out of the choice. It adds the names that it makes up to `taken`."""

    def __init__(
        self,
        source: Source,
        matching: Matching,
        scope: Scope,
        roots: Mapping[Slot, Sequence[Root]],
        taken: set[str],
    ) -> None:
        self._roots = roots
        self._taken = taken
        # These new variables keep a variable or an element from a statement on, since it may be overwritten.
        self._captures: dict[tuple[Statement, str, Type], str] = {}
        self._source = source
        self._matching = matching
        self._scope = scope
        self._chosen = matching.chosen
        self._slicer = Slicer(matching.chosen)
        self.order = Order(matching.chosen)
        self._usual = matching.usual_numbers()
        self._kept_loops = kept_loops(matching)

    def texts(self, root: Root) -> dict[int, str]:
        """Return, by its number, the text for each value that the user's variables and arrays hold at the root."""
        matching = self._matching
        texts = {}
        for param in matching.written.params:
            place = None if param.rank else self._scope.place(param.value, root.slot)
            if place and self._chosen.users.get(param.value):
                texts[matching.given(param.value)] = places.operand(place, self._chosen, param.value)
        for value, name in self._scope.variables(root.slot, root.anchor):
            # A variable that only a guard's fall-back reads would still be computed at every call.
            if matching.given(value) not in self._usual and self._is_costly(value):
                continue
            is_widened = value.type is I64 and places.is_calculated_with(self._chosen, value)
            texts.setdefault(matching.given(value), f"(long long){name}" if is_widened else name)
        if running := self._running_value(root):
            texts.setdefault(matching.given(running), self._source.text.spelled(root.slot.target))
        for statement, value, name in self._overwritten(root):
            if matching.given(value) not in texts and matching.given(value) in self._usual:
                texts[matching.given(value)] = self._capture(statement, name, value.type, f"{name}_before")
        return texts

    def _running_value(self, root: Root) -> Value | None:
        """Return what the target of `total.x += ...` holds in a loop. No debug information names such a member."""
        if root.slot.kind != "assignment" or root.use or self._source.text[root.slot.operator] == "=":
            return None
        for operand in root.anchor.args:
            instr = self._matching.written.definition_of(operand)
            if isinstance(instr, Phi) and root.given in instr.args:
                return instr.value
        return None

    def _overwritten(self, root: Root) -> Iterator[tuple[Statement, Value, str]]:
        """Yield the earlier statements that set a variable anew, each with the value that it had, and its name."""
        text = self._source.text
        for slot, roots in self._roots.items():
            statement = slot.statement
            assert statement.parent
            is_before = (
                statement.run.stop <= root.slot.run.start and root.slot.run.start in statement.parent.run
            )
            if not is_before or len(roots) > 1 or len(slot.target) != 1 or not slot.is_first:
                continue
            if is_declaration(text, statement.run) or needs_braces(self._source, statement):
                continue
            for value, name in self._scope.variables(slot, roots[0].anchor):
                if name == text[slot.target.start] and value.type.is_float:
                    yield statement, value, name

    def _capture(self, statement: Statement, text: str, type_: Type, stem: str) -> str:
        key = statement, text, type_
        if key not in self._captures:
            self._captures[key] = naming.unused(naming.identifier(stem), self._taken | self._source.macros)
            self._taken.add(self._captures[key])
        return self._captures[key]

    def may_keep_text(self, root: Root, cut: Slice, texts: Mapping[int, str]) -> bool:
        """Whether the slot's own text can be the fall-back of a guard in the slice, at no cost to other calls."""
        matching = self._matching
        slot = root.slot
        copies = [value for value in cut.values if matching.wanted(value) == matching.given(root.given)]
        is_fallback = all(isinstance(user, Phi) for value in copies for user in self._chosen.users[value])
        if not copies or not is_fallback or root.wanted in copies:
            return False
        if slot.kind == "assignment" and self._source.text[slot.operator] != "=":
            return False
        mentioned = self._source.text.names(slot.run)
        variables = self._scope.variables(slot, root.anchor)
        return all(matching.given(value) in texts for value, name in variables if name in mentioned)

    def _is_costly(self, value: Operand) -> bool:
        """Whether the kernel calls the library for a value, apart from what the choice computes anyway."""
        pending = [value]
        visited = set()
        while pending:
            instr = self._matching.written.definition_of(pending.pop())
            if not isinstance(instr, Operation) or instr.value in visited:
                continue
            visited.add(instr.value)
            if self._matching.given(instr.value) not in self._usual:
                if cost(instr) > 1:
                    return True
                pending += instr.args
        return False

    def slice(self, root: Root, outputs: Sequence[Operand], texts: dict[int, str]) -> Slice:
        """Return what the outputs need. The text of each element that they read is added to `texts`."""
        matching = self._matching

        def is_given(value: Value) -> bool:
            instr = self._chosen.definition[value]
            is_new = matching.wanted(value) not in texts
            if isinstance(instr, Load) and is_new and (text := self._element(instr, root)):
                texts[matching.wanted(value)] = text if value.type.is_float else f"(long long){text}"
            if isinstance(instr, Table):
                return self._scope.place(value, root.slot) is not None
            return matching.wanted(value) in texts

        homes = [self._chosen.home[output] for output in outputs if isinstance(output, Value)]
        cut = self._slicer.slice(outputs, is_given, homes[0] if homes else self._chosen.entry_block.label)
        phis = [value for value in cut.values if isinstance(self._chosen.definition[value], Phi)]
        if any(self._chosen.home[phi] in self._kept_loops for phi in phis):
            raise CannotPatch("the new code would have to run one of the loops again")
        return cut

    def _element(self, load: Load, root: Root) -> str | None:
        """Return text for what a load gives, or None if the load itself can be printed."""
        scope = self._scope
        original = (
            self._matching.written.definition[load.value] if self._matching.is_kept(load.value) else None
        )
        if not isinstance(original, Load):
            original = None
        elif again := scope.repetition(original, root.slot, root.given):
            return scope.element_text(again, root.slot)
        if scope.may_read_again(load, root.slot, root.anchor):
            text = scope.element_text(original, root.slot) if original else None
            place = scope.place(load.pointer, root.slot)
            if text is None and place and isinstance(load.index, Const) and load.value.type.is_float:
                return places.element(place, str(load.index.value))
            return text
        first_read = scope.first_read(original, root.slot) if original else None
        if first_read is None:
            line = self._source.text.line(root.slot.run.start)
            raise CannotPatch(f"the new code for line {line} needs an element that may have been overwritten")
        statement, element = first_read
        return self._capture(statement, element, load.value.type, stem=element)

    def captures(self, used: Set[str]) -> dict[Statement, list[str]]:
        """Return the declarations that must stand in front of each statement, for new code with these names."""
        lines: dict[Statement, list[str]] = {}
        for (statement, element, type_), name in self._captures.items():
            if name in used:
                lines.setdefault(statement, []).append(f"const {C_TYPES[type_]} {name} = {element};")
        return lines

    def function(
        self,
        root: Root,
        cut: Slice,
        outputs: Sequence[Operand],
        texts: Mapping[int, str],
        names: Mapping[Value, str],
    ) -> tuple[Function, Spelling]:
        """Return the slice as a function, with the user's text for its parameters. `names` are for its values."""
        chosen = self._chosen
        builder = Builder(first_id=chosen.next_id, first_label=max(chosen.block) + 1)
        builder.entry = cut.spine[0]
        builder.names = {value.id: chosen.names[value.id] for value in cut.values if value.id in chosen.names}
        # The result goes straight into the user's own variable.
        if isinstance(outputs[0], Value):
            builder.names.pop(outputs[0].id, None)
        builder.names |= {value.id: name for value, name in names.items() if value in cut.values}
        scalars: dict[Value, str] = {}
        arrays: dict[Value, Element] = {}
        same: dict[Value, Operand] = {}
        by_text: dict[str, Value] = {}
        for value in cut.inputs:
            text = self._spelled(value, root, texts, arrays)
            if by_text.setdefault(text, value) != value:
                same[value] = by_text[text]
                continue
            taken = {param.name for param in builder.params}
            name = naming.unused(naming.identifier(text.replace("(long long)", ""))[:_LONGEST_NAME], taken)
            builder.names[value.id] = name
            if value.type is PTR:
                element = next(user.value.type for user in chosen.users[value] if isinstance(user, Load))
                builder.params.append(Param(name, element, value, shape=(builder.value(I64),)))
            else:
                builder.params.append(Param(name, value.type, value))
                scalars[value] = text
        for block in self._slicer.blocks(cut, outputs):
            # The user's comments are still in the text, so the printer must not find them by their lines.
            builder.blocks[block.label] = [
                replace(instr, args=passes.replaced_args(instr, same), location=None)
                for instr in block.instrs
            ]
        draft = builder.finish(chosen.name, [output.type for output in outputs])
        return passes.simplify(draft), Spelling(scalars, arrays)

    def _spelled(
        self, value: Value, root: Root, texts: Mapping[int, str], arrays: dict[Value, Element]
    ) -> str:
        """Return the text of an input. That of an array is its variable, and its elements are added to `arrays`."""
        if value.type is not PTR and self._matching.wanted(value) in texts:
            return texts[self._matching.wanted(value)]
        place = self._scope.place(value, root.slot) if value.type is PTR else None
        if place is None:
            name = self._chosen.names.get(value.id, "a value")
            raise CannotPatch(f"the new code needs {name} as it was before it was changed")
        arrays[value] = places.elements(place)
        return f"{place.variable} {place.view}"

    def shared(
        self, cut: Slice, outputs: Sequence[Operand], within: Set[Value], least_cost: int
    ) -> list[Value]:
        """Return the values of a slice that code outside `within` reads too, and that are worth a variable."""
        chosen = self._chosen
        costs: dict[Operand, int] = {}
        found = []
        for value, instr in chosen.definition.items():
            if value not in cut.values:
                continue
            costs[value] = cost(instr) + sum(costs.get(arg, 0) for arg in instr.args)
            is_read_outside = any(user.result not in within for user in chosen.users[value] if user.result)
            is_sure = chosen.home[value] in cut.spine and value.type.is_float
            if is_read_outside and is_sure and costs[value] >= least_cost and value not in outputs:
                found.append(value)
        return found
