"""Replaces only the statements that a choice changes. Every other byte of the function stays.

The slots are taken in the order of the text. One whose text no longer gives what the choice wants gets new code, which
reads the user's variables wherever they hold what it needs. If that fails for a variable, its readers compute it anew.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from poseidon_lab.emit.c import C_TYPES
from poseidon_lab.emit.tidying.preparing import Background
from poseidon_lab.ir import cfg, naming, passes
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation, Phi, Select
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.patches.c import layout
from poseidon_lab.patches.c.carried import Carried, carried_variables
from poseidon_lab.patches.c.draft import Draft, Edit
from poseidon_lab.patches.c.launches import require_any_launch
from poseidon_lab.patches.c.matching import Matching
from poseidon_lab.patches.c.printing import Printer, declared_names
from poseidon_lab.patches.c.replacement import Replacer, Root
from poseidon_lab.patches.c.roots import roots_of
from poseidon_lab.patches.c.scope import Scope, with_names_after_loops
from poseidon_lab.patches.c.slots import Slot, slots_of, without_parentheses
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import Statement
from poseidon_lab.patches.c.tokens import CannotPatch, Text, names_in
from poseidon_lab.patches.c.unused import with_unused_removed

# Longer code goes into a helper, so that the user's function can still be read at a glance.
_MOST_LINES = 14
# A value that later statements need too gets a variable if it costs this many operations.
_WORTH_A_VARIABLE = 4


@dataclass(frozen=True)
class _Code:
    """The new text of a slot: statements, and then an expression. That is "" if the user's own stays, and None if
    the statements return in place of the user's.
    """

    lines: tuple[str, ...]
    expression: str | None
    # These are the variables of the lines that later slots read.
    shared: tuple[str, ...] = ()
    updates: int = 0


def spliced(
    source: Source, chosen: Function, background: Background, *, spells_fma: bool, in_part: bool = False
) -> Draft:
    """Write the changes of `chosen` into the user's statements, or raise CannotPatch.

    With `spells_fma`, a statement whose product clang fused gets a call of `fma`, so that no compiler decides that.
    With `in_part`, a statement that cannot take its change stays as it is.
    """
    if not source.is_canonical:
        raise CannotPatch("its loops were rearranged")
    splicer = _Splicer(
        source,
        passes.without_checks(chosen),
        replace(background, commentary=Commentary()),
        spells_fma=spells_fma,
    )
    return splicer.printer.draft(splicer.edits(in_part=in_part), chosen, is_spliced=True)


class _Splicer:
    def __init__(self, source: Source, chosen: Function, background: Background, *, spells_fma: bool) -> None:
        self.printer = Printer(source, background)
        self._source = source
        self._spells_fma = spells_fma
        self._matching = Matching(with_names_after_loops(passes.without_checks(source.written)), chosen)
        self._roots, defining = roots_of(source, self._matching, slots_of(source))
        self._defining = defining
        self._taken = source.text.names(range(source.outer.start, source.body.run.stop))
        scope = Scope(source, self._matching.written, defining)
        self._replacer = Replacer(source, self._matching, scope, self._roots, self._taken)
        self._carried = {each: self._new_name(each) for each in carried_variables(source, self._matching)}
        self._updates = self._updates_by_root()
        # These are the variables of new statements, by the numbers of their values, with the blocks that they are in.
        self._shared: dict[int, tuple[str, Statement]] = {}
        self._codes: dict[Slot, _Code] = {}

    def edits(self, *, in_part: bool) -> list[Edit]:
        for slot, roots in self._roots.items():
            is_optional = all((in_part or not root.use) and root not in self._updates for root in roots)
            with suppress(*([CannotPatch] if is_optional else [])):
                self._splice(slot, roots)
        if not in_part:
            self._matching.require_complete()
        elif not self._codes:
            raise CannotPatch("no statement can take its change")
        edits = self._laid_out()
        if self._source.imported.launch:
            for slot, code in self._codes.items():
                if code.expression != "":
                    require_any_launch(self._source, slot, "\n".join([*code.lines, code.expression or ""]))
        return with_unused_removed(self._source, edits)

    def _new_name(self, carried: Carried) -> str:
        names = self._matching.chosen.names
        stem = next((names[each.id] for each in carried.merges if each.id in names), "carried")
        name = naming.unused(naming.identifier(stem), self._taken | self._source.macros)
        self._taken.add(name)
        return name

    def _updates_by_root(self) -> dict[Root, list[tuple[Value, str]]]:
        """Give each update of a carried variable to the last statement whose value it reads."""
        chosen = self._matching.chosen
        by_value = {root.wanted: root for roots in self._roots.values() for root in roots}
        updates: dict[Root, list[tuple[Value, str]]] = {}
        for carried, name in self._carried.items():
            for update in carried.updates:
                read = [value for value in _arithmetic_behind(chosen, update) if value in by_value]
                if read:
                    root = by_value[
                        max(read, key=lambda value: self._replacer.order.rank(chosen.definition[value]))
                    ]
                else:
                    root = self._root_on_line(chosen.definition[update], carried.loop)
                updates.setdefault(root, []).append((update, name))
        return updates

    def _root_on_line(self, update: Instr, loop: Statement) -> Root:
        """Return the loop's statement from which an update was derived, which has only its line to show for it."""
        text = self._source.text
        line = update.location.line if update.location else 0
        for slot, roots in reversed(self._roots.items()):
            is_on_line = text.line(slot.extent.start) <= line <= text.line(slot.run.stop - 1)
            if is_on_line and slot.run.start in loop.run and len(roots) == 1:
                return roots[0]
        raise CannotPatch("it gives a loop a new variable that belongs to none of its statements")

    def _splice(self, slot: Slot, roots: list[Root]) -> None:
        """Give the slot new code if it needs any. The copies of an unrolled statement all get the code of one."""
        matching = self._matching
        changed = [root for root in roots if self._is_changed(root)]
        if not changed:
            return
        codes: dict[Root, _Code] = {}
        shared: dict[Root, list[Value]] = {}
        for root in changed:
            try:
                codes[root], shared[root] = self._code(root, changed)
            except CannotPatch:
                if not codes and root is changed[-1]:
                    raise
        counts = Counter(codes.values())
        code = max(counts, key=lambda each: (each.updates, counts[each]))
        if code.updates < max(len(self._updates.get(root, [])) for root in roots):
            raise CannotPatch("it gives a new variable to a loop that clang has unrolled")
        if counts[code] < len(roots) and len({self._shape(root) for root in roots}) > 1:
            raise CannotPatch("it changes the passes of an unrolled loop in different ways")
        for inner in [each for each in self._codes if each.run.start in slot.run]:
            # The variables of a part's statements may have readers.
            if self._codes[inner].shared:
                self._codes[inner] = replace(self._codes[inner], expression="")
            else:
                del self._codes[inner]
        self._codes[slot] = code
        self._taken |= declared_names(code.lines)
        for root in (root for root in codes if codes[root] == code):
            assert slot.statement.parent
            for value, name in zip(shared[root], code.shared):
                self._shared[matching.wanted(value)] = name, slot.statement.parent
        values = [(root.anchor.value, root.wanted) for root in roots if root.use is None]
        matching.hold(values, uses=[root.use for root in roots if root.use])

    def _is_changed(self, root: Root) -> bool:
        if self._matching.given(root.given) != self._matching.wanted(root.wanted) or root in self._updates:
            return True
        return self._spells_fma and self._is_contracted(root)

    def _is_contracted(self, root: Root) -> bool:
        """Whether clang fused a product in the slot, outside any part of it that has new code already."""
        replaced = [slot.run for slot in self._codes]
        return any(
            "@llvm.fmuladd" in getattr(instr.location, "instruction", "")
            and not any(self._source.token_of(instr.location) in run for run in replaced)
            for instr in self._own_instructions(root)
        )

    def _own_instructions(self, root: Root) -> Iterator[Instr]:
        """Yield the kernel's arithmetic that stands in the slot, for one of its copies."""
        written = self._matching.written
        pending = [root.given]
        visited = set()
        while pending:
            operand = pending.pop()
            instr = written.definition_of(operand)
            is_other_copy = operand != root.given and self._defining.get(operand) is root.slot  # type: ignore[arg-type]
            if instr is None or operand in visited or is_other_copy or not instr.value.type.is_float:
                continue
            visited.add(operand)
            if self._source.token_of(instr.location) in root.slot.extent and not isinstance(instr, Phi):
                yield instr
                pending += instr.args

    def _shape(self, root: Root) -> tuple[object, ...]:
        """Return what is the same for all copies of a slot, unless clang has simplified them in different ways."""
        operations = [
            instr for instr in self._own_instructions(root) if isinstance(instr, Operation | Select)
        ]
        return tuple(
            (instr.op, *(arg for arg in instr.args if isinstance(arg, Const))) for instr in operations
        )

    def _texts(self, root: Root) -> dict[int, str]:
        """Return the text for each value that is at hand at the root, by its number."""
        matching = self._matching
        order = self._replacer.order
        texts = {
            number: name for number, (name, block) in self._shared.items() if root.slot.run.start in block.run
        }
        place = matching.chosen.definition_of(root.wanted)
        for carried, name in self._carried.items():
            values = [matching.chosen.definition[value] for value in (*carried.merges, *carried.updates)]
            pending = [value for value, _ in self._updates.get(root, [])]
            earlier = [
                each for each in values if place and order.precedes(each, place) and each.value not in pending
            ]
            if earlier and root.slot.run.start > carried.loop.run.start:
                texts[matching.wanted(max(earlier, key=order.rank).value)] = name
        return texts | self._replacer.texts(root)

    def _code(self, root: Root, copies: list[Root]) -> tuple[_Code, list[Value]]:
        """Return the new code for one root, and the values that it keeps in variables for later slots."""
        source = self._source
        replacer = self._replacer
        slot = root.slot
        texts = self._texts(root)
        updates = self._updates.get(root, [])
        outputs = [root.wanted, *(value for value, _ in updates)]
        cut = replacer.slice(root, outputs, texts)
        takes_statements = layout.takes_statements(source, slot)
        shared = []
        if takes_statements and slot.kind != "return" and not layout.needs_braces(source, slot.statement):
            within = set(cut.values)
            for other in copies:
                within.update(
                    _arithmetic_behind(self._matching.chosen, other.wanted) if other is not root else []
                )
            shared = replacer.shared(cut, outputs, within, _WORTH_A_VARIABLE)
        stem = next((source.text[index] for index in slot.target if source.text.is_name(index)), "result")
        names = {value: f"{stem}_part{position}" for position, value in enumerate(shared, start=1)}
        if len(updates) > 1:
            names |= {value: f"{name}_new" for value, name in updates}
        if isinstance(root.wanted, Value) and (
            updates or isinstance(self._matching.chosen.definition_of(root.wanted), Phi)
        ):
            names[root.wanted] = f"{stem}_new" if slot.target else stem
        function, spelling = replacer.function(root, cut, [*outputs, *shared], texts, names)
        if len(function.results) == 1 and not spelling.arrays:
            lines, _ = self.printer.evaluation(function, spelling, self._taken)
            length = sum(not line.lstrip().startswith("//") for line in lines)
            if length > _MOST_LINES or (lines and not takes_statements):
                helper = self.printer.helper(function, f"{source.reading.name}_{stem}")
                arguments = ", ".join(spelling.scalars[param.value] for param in function.params)
                return _Code((), f"{helper}({arguments})"), []
        own_text = source.text.spelled(slot.run)
        has_new_parts = any(each.run.start in slot.run for each in self._codes)
        must_respell = has_new_parts or (self._spells_fma and self._is_contracted(root))
        if not must_respell and not shared and replacer.may_keep_text(root, cut, texts):
            texts[self._matching.given(root.given)] = own_text
            cut = replacer.slice(root, outputs, texts)
            function, spelling = replacer.function(root, cut, outputs, texts, names)
        lines, results = self.printer.evaluation(function, spelling, self._taken)
        if (lines or updates) and not takes_statements:
            raise CannotPatch(
                f"the new code for line {source.text.line(slot.run.start)} is more than an expression"
            )
        if slot.kind == "return" and lines and not updates:
            lines = self.printer.statements(function, spelling, self._taken)
            if lines[-1] == f"return {own_text};":
                return _Code(tuple(lines[:-1]), ""), []
            return _Code(tuple(lines), None), []
        lines += [_update(name, result) for (_, name), result in zip(updates, results[1:])]
        return _Code(tuple(lines), results[0], tuple(results[len(outputs) :]), len(updates)), shared

    def _laid_out(self) -> list[Edit]:
        source = self._source
        declarations: dict[Statement, list[str]] = {}
        for carried, name in self._carried.items():
            if re.search(
                r"#\s*pragma\s+(omp|acc)\b", source.text.text[slice(*source.text.span(source.body.run))]
            ):
                raise CannotPatch("it gives a new variable to a loop that may run on several threads")
            start = carried.start
            value = (
                f"{start.value!r}{start.type.format.libm_suffix}" if start.type.is_float else int(start.value)
            )
            declarations.setdefault(carried.loop, []).append(f"{C_TYPES[start.type]} {name} = {value};")
        new_text = "\n".join(
            line for code in self._codes.values() for line in (*code.lines, code.expression or "")
        )
        preludes = self._replacer.captures(names_in(new_text))
        edits = []
        for slot, code in self._codes.items():
            preludes.setdefault(slot.statement, []).extend(code.lines)
            if code.expression:
                edits.append(layout.replaced_expression(source, slot, code.expression))
        returning = {slot.statement for slot, code in self._codes.items() if code.expression is None}
        for statement, lines in preludes.items():
            if lines:
                edits += layout.with_statements(source, statement, lines, replaces=statement in returning)
        # An inner statement's closing brace must come before that of a loop which ends at the same place.
        for loop, lines in declarations.items():
            edits += layout.in_front_of_loop(source, loop, lines)
        return edits


def _update(name: str, expression: str) -> str:
    """Spell an assignment, with += if it adds one term."""
    text = Text(expression)
    rest = text.all[2:]
    if (text[0], text[1]) == (name, "+") and text.find(rest, ["+", "-", "?"]) is None:
        return f"{name} += {text.spelled(without_parentheses(text, rest))};"
    return f"{name} = {expression};"


def _arithmetic_behind(function: Function, operand: Operand) -> list[Value]:
    """Return the values from which an operand is computed within one pass of a loop, itself included."""
    headers = cfg.loops(function)
    found: dict[Value, None] = {}
    pending = [operand]
    while pending:
        instr = function.definition_of(pending.pop())
        if instr is not None and instr.value not in found:
            found[instr.value] = None
            is_carried = isinstance(instr, Phi) and function.home[instr.value] in headers
            pending += () if is_carried else instr.args
    return list(found)
