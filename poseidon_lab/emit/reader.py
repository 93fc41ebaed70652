"""What the printers of C and Python add for a reader: comments, helper functions and named constants."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar, Self

from poseidon_lab.emit.comments import with_fall_backs_marked, with_user_comments
from poseidon_lab.emit.file_scope import FileScope
from poseidon_lab.emit.infix import Expression, InfixPrinter, Precedence
from poseidon_lab.emit.liveness import without_dead_assignments
from poseidon_lab.emit.loop_heads import with_loop_heads
from poseidon_lab.emit.statements import Statement
from poseidon_lab.emit.structure import structure
from poseidon_lab.emit.tidying.constants import NamedConst
from poseidon_lab.emit.tidying.helpers import Helper, HelperCall, Outlined
from poseidon_lab.emit.tidying.preparing import helper_for_reader
from poseidon_lab.emit.variables import IS_FINITE
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.full_range.calls import routine_function
from poseidon_lab.ir.instructions import FULL_RANGE, Computation, Operation
from poseidon_lab.ir.values import Const, Operand


class ReaderPrinter(InfixPrinter):
    """Prints what `tidying.preparing` gives. A subclass also derives from the printer of its language."""

    # This is the language's function that tells whether a number is finite.
    IS_FINITE: ClassVar[str]
    # No helper or constant may have one of these names.
    FILE_NAMES: ClassVar[Iterable[str]] = ()

    def __init__(self, outlined: Outlined, commentary: Commentary, scope: FileScope | None = None) -> None:
        """A helper's printer is given the `scope` of the kernel's."""
        self.commentary = commentary
        super().__init__(outlined.function)
        self.scope = scope or FileScope([self.name, *self.variables.names.values(), *self.FILE_NAMES])

    @abstractmethod
    def constant_name(self, constant: NamedConst) -> str:
        """Return the name of a constant that is not negated, and have its definition printed."""

    @abstractmethod
    def define_helper(self, printer: Self, purpose: str) -> None:
        """Have the function of another printer defined in front of this one."""

    def branches_and_loops(self) -> list[Statement]:
        return structure(self.variables)

    def structured(self) -> list[Statement]:
        statements = with_loop_heads(
            with_fall_backs_marked(self.branches_and_loops()), self.variables, adds_flags=True
        )
        statements = without_dead_assignments(statements, self.variables)
        return with_user_comments(statements, self.variables, self.commentary.comments)

    def operand(self, operand: Operand, *, type_is_implied: bool = False) -> Expression:
        if not isinstance(operand, NamedConst):
            return super().operand(operand, type_is_implied=type_is_implied)
        if operand.is_negated:
            name = self.constant_name(replace(operand, value=-operand.value, is_negated=False))
            return Expression(f"-{name}", Precedence.UNARY)
        return Expression(self.constant_name(operand))

    def literal(self, constant: Const) -> str:
        """Spell a constant's number, with its type."""
        return self.constant(constant, type_is_implied=False).text

    def expression(self, instr: Computation) -> Expression:
        if isinstance(instr, HelperCall):
            return self.call(self._helper_name(instr.helper), instr.args)
        if isinstance(instr, Operation) and FULL_RANGE in instr.flags:
            purpose = f"Compute {instr.op} for any operands, and by arithmetic alone for the usual ones."
            routine = Helper(routine_function(instr.op, instr.value.type), purpose, instr.op)
            return self.call(self._helper_name(routine), instr.args)
        if IS_FINITE in instr.flags and (magnitude := self.variables.computation(instr.args[0])):
            return self.call(self.IS_FINITE, magnitude.args)
        return super().expression(instr)

    def _helper_name(self, helper: Helper) -> str:
        is_defined = helper.key in self.scope
        name = self.scope.name_for(helper.key, helper.function.name)
        if not is_defined:
            printer = type(self)(helper_for_reader(helper.function), Commentary(), self.scope)
            printer.name = name
            self.define_helper(printer, helper.purpose)
        return name
