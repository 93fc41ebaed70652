"""Walks a tree with what is known of its integers: it finds polynomials and counters, and drops what is decided."""

from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.numpy.counters import Induction, counter_for, inductions_of
from poseidon_lab.emit.numpy.facts import Facts
from poseidon_lab.emit.numpy.integers import Integers
from poseidon_lab.emit.numpy.peepholes import Peepholes
from poseidon_lab.emit.numpy.polynomials import Polynomial
from poseidon_lab.emit.numpy.tree import (
    Access,
    Allocation,
    Arm,
    Carried,
    Counter,
    If,
    Integer,
    Loop,
    Node,
    Requirement,
    Values,
    defined_in,
    pruned,
    read_in,
    walk,
)
from poseidon_lab.emit.numpy.wide_sums import with_late_carries
from poseidon_lab.ir.instructions import (
    Alloca,
    Check,
    Comparison,
    Instr,
    Load,
    Logic,
    Select,
    Store,
    Tick,
    Touch,
)
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand, Value, integer

# A requirement is compared with this many nodes before it, which is more than one statement has.
_LOOK_BACK = 200


class Simplifier:
    def __init__(self, integers: Integers, values: Values, facts: Facts) -> None:
        self._integers = integers
        self._values = values
        self._facts = facts
        self._peepholes = Peepholes(integers.definitions, values)
        self._replacements: dict[Operand, Operand] = {}
        self._loaded: dict[tuple[Operand, Polynomial], Value] = {}

    def run(self, nodes: Sequence[Node], returned: Sequence[Operand]) -> tuple[list[Node], list[Operand]]:
        simplified = self._nodes(nodes)
        results = list(map(self._operand, returned))
        return pruned(simplified, results), results

    def _operand(self, operand: Operand) -> Operand:
        return self._replacements.get(operand, operand)

    def _optional(self, operand: Operand | None) -> Operand | None:
        return operand and self._operand(operand)

    def _replace(self, value: Value, operand: Operand) -> None:
        self._replacements[value] = operand
        if isinstance(operand, Value) and (name := self._values.name_of(value)):
            self._values.names.setdefault(operand.id, name)

    def _nodes(self, nodes: Sequence[Node]) -> list[Node]:
        written: list[Node] = []
        for node in nodes:
            if isinstance(node, If):
                written += self._if(node)
            elif isinstance(node, Loop):
                written += self._loop(node)
            else:
                assert isinstance(node, Instr)
                for each in self._instruction(node.with_args(map(self._operand, node.args))):
                    self._append(each, written)
        return written

    @staticmethod
    def _append(node: Node, written: list[Node]) -> None:
        """Append a node, unless it is a requirement and an earlier one can be made to do its work."""
        if isinstance(node, Requirement):
            for position in reversed(range(max(0, len(written) - _LOOK_BACK), len(written))):
                earlier = written[position]
                if isinstance(earlier, Requirement) and _tightens(node, earlier):
                    written[position] = replace(earlier, condition=node.condition)
                    return
        written.append(node)

    def _access(self, instr: Load | Store) -> list[Node]:
        """Return the access, or nothing for a load whose value is known from an earlier one."""
        access = Access(instr, self._integers.of(instr.index, self._facts), self._facts)
        key = instr.pointer, access.index
        if isinstance(instr, Store):
            self._forget_loads([instr])
        elif key in self._loaded:
            return self._instead(instr, self._loaded[key])
        else:
            self._loaded[key] = instr.value
            self._rank(instr.value)
        return [access]

    def _forget_loads(self, nodes: Sequence[Node]) -> None:
        """Forget what was loaded from the arrays that these nodes store into."""
        stored = {node.pointer for node in walk(nodes) if isinstance(node, Store)}
        self._loaded = {key: value for key, value in self._loaded.items() if key[0] not in stored}

    def _instruction(self, instr: Instr) -> list[Node]:
        integers = self._integers
        facts = self._facts
        match instr:
            case Tick() | Touch():
                return []
            case Check():
                return self._check(instr.condition, instr)
            case Alloca():
                return [Allocation(instr, integers.of(instr.length, facts), facts)]
            case Load() | Store():
                return self._access(instr)
            case Select() if (simpler := self._peepholes.select(instr)) is not None:
                return self._instead(instr, simpler)
            case Logic() if (simpler := self._peepholes.logic(instr)) is not None:
                return self._instead(instr, simpler)
            case Comparison() if (outcome := integers.decided(instr, facts)) is not None:
                return self._instead(instr, outcome)
        if (polynomial := integers.computed(instr, facts)) is not None:
            if polynomial.constant is not None:
                return self._instead(instr, integer(polynomial.constant))
            return [integers.define(instr.value, polynomial)]
        integers.definitions[instr.value] = instr
        self._rank(instr.value)
        return [instr]

    def _rank(self, value: Value | None) -> None:
        """Make an integer an atom where it is defined, so that it ranks below the indices of later loops."""
        if value and value.type is I64:
            self._integers.leaf(value)

    def _instead(self, instr: Instr, simpler: Operand | list[Instr]) -> list[Node]:
        if isinstance(simpler, list):
            return self._nodes(simpler)
        self._replace(instr.value, simpler)
        return []

    def _check(self, condition: Operand, check: Check) -> list[Node]:
        """Return a requirement for each part of the condition that is not known to hold."""
        definition = self._integers.definitions.get(condition)
        if definition and definition.op == "and":
            return [node for part in definition.args for node in self._check(part, check)]
        facts = self._facts
        if condition == TRUE or (
            isinstance(definition, Comparison) and self._integers.decided(definition, facts) == TRUE
        ):
            return []
        self._facts = self._integers.assuming(condition, True, facts)
        margin = self._integers.margin(condition, facts)
        return [Requirement(condition if margin is None else margin, check.message, check.location, facts)]

    def _if(self, node: If) -> list[Node]:
        condition = self._operand(node.condition)
        if isinstance(condition, Const):
            arm = node.if_true if condition == TRUE else node.if_false
            nodes = self._nodes(arm.nodes)
            for result, operand in zip(node.results, arm.yields):
                self._replace(result, self._optional(operand) or anything(result))
            return nodes
        facts = self._facts
        loaded = self._loaded
        arms = []
        for arm, holds in zip(node.arms, (True, False)):
            self._facts = self._integers.assuming(condition, holds, facts)
            self._loaded = dict(loaded)
            nodes = self._nodes(arm.nodes)
            arms.append(Arm(nodes, list(map(self._optional, arm.yields))))
        self._facts = facts
        self._loaded = loaded
        self._forget_loads([node])
        inner = [each for arm in arms for each in pruned(arm.nodes, arm.yields)]
        if not all(map(_is_trifle, inner)):
            return [replace(node, condition=condition, if_true=arms[0], if_false=arms[1], facts=facts)]
        # Such arms may as well both run.
        inner = [each for arm in arms for each in arm.nodes if _is_trifle(each)]
        for result, first, second in zip(node.results, arms[0].yields, arms[1].yields):
            operands = (condition, first or second or anything(result), second or first or anything(result))
            inner += self._instruction(Select(operands, result, location=node.location))
        return inner

    def _loop(self, loop: Loop) -> list[Node]:
        facts = self._facts
        carried = [replace(each, start=self._optional(each.start)) for each in loop.carried]
        loop = replace(loop, carried=carried, facts=facts)
        inductions = inductions_of(loop, lambda operand: self._integers.of(self._operand(operand), facts))
        found = counter_for(loop, inductions, self._integers, self._values, self._operand)
        prologue: list[Node] = []
        if found:
            counter, passes, stop = found
            loop = replace(
                loop, counter=counter, condition=TRUE, stop=stop, head=[], body=[*loop.head, *loop.body]
            )
            self._facts = facts.assuming(*counter.bounds)
            for value, (start, step) in inductions.items():
                current = self._values.new(value)
                prologue.append(self._integers.define(current, start + passes(step)))
                self._replacements[value] = current
        else:
            for value, (start, step) in inductions.items():
                if step.constant:
                    self._facts = self._facts.assuming((self._integers.of(value, facts) - start) * step)
        self._forget_loads([loop])
        loaded = dict(self._loaded)
        head = self._nodes(loop.head)
        condition = self._operand(loop.condition)
        self._facts = self._integers.assuming(condition, True, self._facts)
        body = prologue + self._nodes(loop.body)
        self._loaded = loaded
        self._facts = facts
        carried = [replace(each, following=self._optional(each.following)) for each in loop.carried]
        loop = replace(loop, carried=carried, head=head, condition=condition, body=body)
        loop = replace(loop, stop=self._operand(loop.stop))
        if loop.counter and loop.stop == FALSE:
            return self._with_closed_forms(loop, loop.counter, inductions)
        return [loop]

    def _with_closed_forms(
        self, loop: Loop, counter: Counter, inductions: dict[Value, Induction]
    ) -> list[Node]:
        """Return a counted loop without the variables whose final values are known, and then those values."""
        facts = self._facts
        inside = defined_in([loop])
        read = read_in(loop.body) | {each.following for each in loop.carried}
        runs = facts.prove(counter.count - 1)
        carried: list[Carried] = []
        epilogue: list[Node] = []
        for each in loop.carried:
            if each.value in inductions:
                start, step = inductions[each.value]
                epilogue.append(
                    self._integers.define(each.final, start + step * facts.clamped(counter.count))
                )
            elif runs and each.following and each.following not in inside and each.value not in read:
                self._replace(each.final, each.following)
            else:
                carried.append(each)
        loop = replace(loop, carried=carried)
        return [*with_late_carries(loop, self._integers.definitions, self._values), *epilogue]


def _tightens(later: Requirement, earlier: Requirement) -> bool:
    """Whether both require the same polynomial to be at least some constant."""
    if not isinstance(later.condition, Polynomial) or not isinstance(earlier.condition, Polynomial):
        return False
    slack = (earlier.condition - later.condition).constant
    return later.message == earlier.message and slack is not None and slack >= 0


def anything(like: Operand) -> Const:
    """Return a constant for a place whose value does not matter."""
    if like.type is BOOL:
        return FALSE
    return Const(0 if like.type is I64 else 0.0, like.type)


def _is_trifle(node: Node) -> bool:
    """Whether the node costs next to nothing, and can run where it was not meant to."""
    if isinstance(node, Integer):
        return not any(atom.op in ("idiv", "imod") for atom in node.polynomial.nested_atoms())
    return isinstance(node, Comparison | Logic)
