"""Decides how a splice fits a matched expression: what the new code is given, and which statements die with the old."""

import ast
import keyword
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from poseidon_lab.frontends.python.syntax import mentioned_names
from poseidon_lab.ir import naming
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.lowering import unconditional_nodes
from poseidon_lab.ir.values import Value
from poseidon_lab.patches.changes import Changes, NotLocal
from poseidon_lab.patches.python.flow import Definition, Scope, Test
from poseidon_lab.patches.python.matching import Match, Matcher, is_constant
from poseidon_lab.patches.python.subject import Subject
from poseidon_lab.patches.raising import TypedRaiser, leaf_of
from poseidon_lab.patches.splices import Splice, cut

# A parameter is named after at most so many of the words in its argument.
_WORDS_IN_A_NAME = 3


@dataclass(eq=False)
class Operand:
    """Something that the new code is given: a variable, or another expression that is evaluated where the old was."""

    name: str
    # These are the places in the source that spell it.
    nodes: list[ast.expr]
    # This is its expression in the IR, which is a constant if the study has fixed its value.
    expr: Expr
    # These variables stand for it in the splice.
    leaves: list[Expr] = field(default_factory=list)

    @property
    def is_fixed(self) -> bool:
        return is_constant(self.expr)


@dataclass(frozen=True, eq=False)
class Site:
    """A splice at its place in the source."""

    node: ast.expr | ast.AugAssign
    splice: Splice
    operands: Sequence[Operand]
    # Only the old expression reads what these statements assign, so they go where it goes.
    dead: Sequence[ast.stmt]
    # The splice holds only if these earlier tests came out as they did in the study.
    tests: Sequence[Test]
    # These are the user's names for the nodes of the splice that dead statements computed.
    hints: dict[Expr, str]


class Placer:
    """Places one splice. `site` raises NotLocal if the new code needs a value that no variable holds there."""

    def __init__(
        self,
        subject: Subject,
        changes: Changes,
        matcher: Matcher,
        root: Match,
        node: ast.expr | ast.AugAssign,
    ) -> None:
        self._subject = subject
        self._source = subject.source
        self._changes = changes
        self._matcher = matcher
        self._root = root
        self._node = node
        self._variables = [match for match in root.walk() if match.reach]
        self._dead: set[Definition] = set()

    def site(self, whole: Splice) -> Site:
        if not any(match.reach and match.reach.tests for match in self._variables):
            self._dead = self._removable(kept=set())
            self._dead = self._removable(kept=self._always_read(whole))
        held = [match for match in self._root.walk() if self._is_held(match)]
        splice = cut(self._changes, whole, [value for match in held for value in self._values(match)])
        inputs = set(splice.inputs)
        read = [match for match in held if not inputs.isdisjoint(self._values(match))]
        if not inputs <= {value for match in read for value in self._values(match)}:
            raise NotLocal("it needs a value that no variable holds where the result is computed")
        relied_on = list(self._relied_on(self._root, set(read)))
        self._require_independent([match for match in relied_on if match.is_atom])
        fixed = [match for match in relied_on if match.is_atom and is_constant(match.expr)]
        given = list(dict.fromkeys([*self._frontier(self._root), *read, *fixed]))
        tests = [test for match in relied_on if match.reach for test in match.reach.tests]
        if not all(map(self._is_visible, given)) or not all(map(self._can_repeat, tests)):
            raise NotLocal("a variable that it needs has been assigned again where the result is computed")
        dead = sorted({each.statement for each in self._dead if each.statement}, key=lambda node: node.lineno)
        operands = self._operands(given)
        return Site(self._node, splice, operands, dead, list(dict.fromkeys(tests)), self._hints(whole, held))

    def _values(self, match: Match) -> list[Value]:
        return [value for value in self._matcher.values_of(match.expr) if value in self._changes.written.home]

    def _is_dead(self, match: Match) -> bool:
        return match.reach is not None and match.reach.definition in self._dead

    def _is_held(self, match: Match) -> bool:
        """Whether the new code can be given this part's value."""
        return (match.is_atom or bool(match.reach)) and not self._is_dead(match) and self._is_visible(match)

    def _always_read(self, whole: Splice) -> set[Definition]:
        """Return the definitions that the new code reads on every path. Any other might raise where it does not."""
        dead, self._dead = self._dead, set()
        visible = [match for match in self._variables if self._is_visible(match)]
        self._dead = dead
        splice = cut(self._changes, whole, [value for match in visible for value in self._values(match)])
        always = set(unconditional_nodes(splice.expr, ()))
        kept = [match for match in visible if not always.isdisjoint(map(leaf_of, self._values(match)))]
        return {match.reach.definition for match in kept if match.reach}

    def _removable(self, kept: set[Definition]) -> set[Definition]:
        """Return the largest set of definitions that only the old expression and each other read."""
        changed = set(self._changes.changed)
        matches = [match for match in self._variables if changed.isdisjoint(self._values(match))]
        dead = {match.reach.definition for match in matches if match.reach} - kept
        dead = {definition for definition in dead if self._can_move(definition)}
        while True:
            self._dead = dead
            readers = {match.node for match in self._replaced(self._root) if not match.is_atom}
            still = {each for each in dead if each.reads <= readers and _updates_own_value(each, dead)}
            if still == dead:
                return dead
            dead = still

    def _can_move(self, definition: Definition) -> bool:
        """Whether a statement stands by itself in a block that holds the old expression, and in the same loop."""
        statement = definition.statement
        assert statement
        if isinstance(statement, ast.Assign) and not isinstance(statement.targets[0], ast.Name):
            return False
        owner = self._source.parents[statement]
        chain = self._source.ancestors(self._node)
        if owner not in chain or not self._source.is_alone(statement):
            return False
        between = chain[: chain.index(owner)]
        block = next(
            each for _, each in ast.iter_fields(owner) if isinstance(each, list) and statement in each
        )
        return between[-1] in block and not any(
            isinstance(node, ast.For | ast.While | ast.Try) for node in between
        )

    def _replaced(self, match: Match) -> Iterator[Match]:
        """Yield the parts of the old expression and of the dead statements."""
        yield match
        if not match.reach or self._is_dead(match):
            for part in match.parts:
                yield from self._replaced(part)

    def _frontier(self, match: Match) -> list[Match]:
        """Return what the old expression and the dead statements read."""
        return [
            each for each in self._replaced(match) if each.is_atom or (each.reach and not self._is_dead(each))
        ]

    def _relied_on(self, match: Match, read: set[Match]) -> Iterator[Match]:
        """Yield the parts whose form the new code may rest on: all but the insides of variables that it only reads."""
        if match in read and match.reach and read.isdisjoint(match.parts[0].walk()):
            return
        yield match
        for part in match.parts:
            yield from self._relied_on(part, read)

    def _require_independent(self, atoms: Sequence[Match]) -> None:
        """Raise NotLocal if the new code may rest on a relation between atoms that holds only on the study's path."""
        spellings: dict[Expr, str] = {}
        meanings: dict[tuple[str, object], Expr] = {}
        for atom in atoms:
            text = ast.unparse(atom.node)
            key = text, tuple(atom.scope.get(name) for name in sorted(mentioned_names(atom.node)))
            is_consistent = meanings.setdefault(key, atom.expr) is atom.expr
            if not is_consistent or (
                not is_constant(atom.expr) and spellings.setdefault(atom.expr, text) != text
            ):
                raise NotLocal(
                    "two of its operands are one value in the study, and need not be in other calls"
                )
        for expr in spellings:
            definitions = [
                self._matcher.body.definition.get(value) for value in self._matcher.values_of(expr)
            ]
            is_arithmetic = any(isinstance(instr, Operation) for instr in definitions)
            if is_arithmetic and not spellings.keys().isdisjoint(walk(expr)[:-1]):
                raise NotLocal(
                    f"it reaches into {spellings[expr]}, which is not plain arithmetic in the source"
                )

    def _is_visible(self, match: Match) -> bool:
        return self._means_the_same(match.node, match.scope)

    def _can_repeat(self, test: Test) -> bool:
        """Whether the test of an earlier `if` can be made again at the site, with the same outcome."""
        node = test.statement.test
        has_effect = any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))
        return not has_effect and self._means_the_same(node, test.scope)

    def _means_the_same(self, node: ast.expr, scope: Scope) -> bool:
        """Whether the variables of a node have the values at the site that they had in a scope."""
        for name in mentioned_names(node):
            reaches = self._root.scope.get(name, ())
            while len(reaches) == 1 and reaches[0].definition in self._dead:
                reaches = reaches[0].definition.before.get(name, ())
            if reaches != scope.get(name, ()):
                return False
        return True

    def _operands(self, given: Sequence[Match]) -> list[Operand]:
        """Make one operand of all the parts that have one text, and name each."""
        taken = {name for match in self._root.walk() for name in mentioned_names(match.node)}
        taken |= self._subject.globals.keys() | self._subject.function.__builtins__.keys() | {*keyword.kwlist}
        operands: dict[str, Operand] = {}
        for match in given:
            text = ast.unparse(match.node)
            if text not in operands:
                name = text if isinstance(match.node, ast.Name) else naming.unused(self._stem(text), taken)
                taken.add(name)
                operands[text] = Operand(
                    name, [], match.expr, [leaf_of(value) for value in self._values(match)]
                )
            operands[text].nodes.append(match.node)
        return list(operands.values())

    def _stem(self, text: str) -> str:
        """Return a name for an expression, such as `mass` for `self.mass` and `u_i` for `u[i]`."""
        words = [word.strip("_") for word in re.findall(r"(?<!\w)[^\W\d]\w*(?![\w.])", text)]
        stem = "_".join([word for word in words if word][:_WORDS_IN_A_NAME])
        return stem if stem.isidentifier() else "value"

    def _hints(self, whole: Splice, held: Sequence[Match]) -> dict[Expr, str]:
        hints = {}
        raiser = TypedRaiser(whole.written, {})
        available = [value for match in held for value in self._values(match)]
        for match in filter(self._is_dead, self._variables):
            assert match.reach
            for value in self._values(match):
                alone = Splice(whole.written, value, raiser.expression(value), (), whole.as_written)
                hints[cut(self._changes, alone, available).expr] = match.reach.definition.name
        return hints


def _updates_own_value(definition: Definition, dead: set[Definition]) -> bool:
    """Whether a statement changes no array that lives on. `x += y` does, unless `x` was made by a dead statement."""
    if not isinstance(definition.statement, ast.AugAssign):
        return True
    return all(reach.definition in dead for reach in definition.before[definition.name])
