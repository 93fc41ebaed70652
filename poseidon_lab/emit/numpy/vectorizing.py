"""Prints a tree as statements on whole arrays."""

from collections.abc import Mapping, Sequence

from poseidon_lab.emit.numpy import memory
from poseidon_lab.emit.numpy.arrays import bare, literal, numpy_type, placeholders
from poseidon_lab.emit.numpy.axes import write_axis_unless_empty
from poseidon_lab.emit.numpy.branches import write_if
from poseidon_lab.emit.numpy.code import Assign, Code, Variable
from poseidon_lab.emit.numpy.integers import Integers
from poseidon_lab.emit.numpy.loops import write_sequential
from poseidon_lab.emit.numpy.operations import EXACT, cast, fma, operation, selection, wrapping
from poseidon_lab.emit.numpy.planning import Planner
from poseidon_lab.emit.numpy.polynomials import Polynomial
from poseidon_lab.emit.numpy.tree import (
    Access,
    Allocation,
    If,
    Integer,
    Loop,
    Node,
    Requirement,
    Values,
    walk,
)
from poseidon_lab.emit.numpy.writer import Storage, Writer
from poseidon_lab.ir.instructions import WRAPS, Cast, Computation, Instr, Select, Table
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import Const, Operand


class Vectorizer(Writer):
    """Without a planner, no loop becomes an axis."""

    def __init__(
        self,
        nodes: Sequence[Node],
        values: Values,
        integers: Integers,
        shapes: Mapping[Operand, list[Polynomial]],
        planner: Planner | None,
    ) -> None:
        super().__init__(values, integers)
        self._shapes = shapes
        self._planner = planner
        self._truth_arrays = _truth_arrays(nodes)
        self._tables: dict[Table, Assign] = {}
        # These say how each loop was printed: as an axis, or as a loop.
        self.is_axis: dict[Loop, bool] = {}
        # These innermost loops were printed as loops over single numbers.
        self.scalar_loops: dict[Loop, bool] = {}

    @property
    def tables(self) -> list[Assign]:
        """The assignments of the tables of constants, which stand outside the function."""
        return list(self._tables.values())

    def write(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            match node:
                case If():
                    self.location = node.location
                    write_if(self, node)
                case Loop():
                    self._loop(node)
                case Integer():
                    self.define(node.value, self.integer(node.polynomial))
                case Access():
                    self.location = node.instr.location
                    (memory.store if node.stored else memory.load)(self, node)
                case Requirement():
                    self.location = node.location
                    memory.require(self, node)
                case Allocation():
                    self.location = node.instr.location
                    array = node.instr.value
                    type_ = BOOL if array in self._truth_arrays else node.instr.element_type
                    memory.allocate(self, array, type_, self._shapes[array], node.facts)
                case Table():
                    self._table(node)
                case _:
                    self.location = node.location
                    self.define(node.value, self._computation(node))

    def _computation(self, instr: Instr) -> Code:
        assert isinstance(instr, Computation), f"Only the JIT knows the instruction {instr.op}."
        args = [self.operand(arg) for arg in instr.args]
        if isinstance(instr, Select):
            return selection(*args)
        if isinstance(instr, Cast):
            return cast(args[0], instr.value.type)
        if instr.op == "fma":
            return fma(*args, is_exact=EXACT in instr.flags)
        if WRAPS in instr.flags:
            return wrapping(instr.op, args)
        return operation(instr.op, args, instr.value.type)

    def _loop(self, loop: Loop) -> None:
        counter = loop.counter
        self.location = loop.location
        is_even = counter is not None and not self.varying(counter.count)
        plan = self._planner.plan(loop) if self._planner and is_even else None
        self.is_axis[loop] = plan is not None
        if counter and plan:
            write_axis_unless_empty(self, loop, counter, plan)
            return
        write_sequential(self, loop)
        is_innermost = not any(isinstance(node, Loop) for node in walk(loop.body))
        self.scalar_loops[loop] = is_innermost and not self.scope.axes

    def _table(self, table: Table) -> None:
        if table not in self._tables:
            entries = [bare(literal(Const(value, table.element_type))) for value in table.values]
            form = f"np.array([{placeholders(len(entries))}], {numpy_type(table.element_type)})"
            name = self.values.name_of(table.value) or "table"
            variable = Variable(type=table.element_type, hint=f"_{name.upper().lstrip('_')}")
            self._tables[table] = Assign(variable, Code(form, tuple(entries)))
        self.arrays[table.value] = Storage(self._tables[table].variable, self._shapes[table.value])


def _truth_arrays(nodes: Sequence[Node]) -> set[Operand]:
    """Return the local arrays of integers that only hold truth values."""
    truths = {node.value for node in walk(nodes) if isinstance(node, Cast) and node.operand.type is BOOL}
    arrays: set[Operand] = {
        node.instr.value
        for node in walk(nodes)
        if isinstance(node, Allocation) and node.instr.element_type is I64
    }
    stores = [node for node in walk(nodes) if isinstance(node, Access) and node.stored]
    return arrays - {store.array for store in stores if store.stored not in truths}
