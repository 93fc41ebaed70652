"""Prints the body of a function as statements for NumPy, without the `def` round it.

The function may be a whole kernel, or a piece that was cut out of one:

    piece = numpy_piece(function, {"x": "x", "k": "self.k"}, taken={"self", "x"})
    lines = [*piece.lines, f"y = {piece.results[0].text}"]

The statements follow IEEE 754, and may meet infinities and NaNs where the original does not, as in an arm that no
element takes. They belong under `np.errstate(all="ignore")`.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from poseidon_lab.emit.infix import Expression
from poseidon_lab.emit.numpy import memory
from poseidon_lab.emit.numpy.arrays import call, expanded, suffixed
from poseidon_lab.emit.numpy.code import (
    Assign,
    Axis,
    Block,
    Code,
    Effect,
    Variable,
    all_statements,
    defining,
    viewed,
)
from poseidon_lab.emit.numpy.comments import comments_for
from poseidon_lab.emit.numpy.helpers import HELPERS, with_callees
from poseidon_lab.emit.numpy.integers import Integers
from poseidon_lab.emit.numpy.layouts import shapes_of
from poseidon_lab.emit.numpy.operations import EXACT
from poseidon_lab.emit.numpy.planning import Planner
from poseidon_lab.emit.numpy.polynomials import ZERO
from poseidon_lab.emit.numpy.simplifying import Simplifier
from poseidon_lab.emit.numpy.spelling import Speller, names_for
from poseidon_lab.emit.numpy.structuring import structured
from poseidon_lab.emit.numpy.tidying import tidied
from poseidon_lab.emit.numpy.tree import Allocation, Counter, Values, escaping_arrays, walk
from poseidon_lab.emit.numpy.vectorizing import Vectorizer
from poseidon_lab.emit.numpy.writer import Scope, Storage
from poseidon_lab.emit.tidying.constants import with_named_constants
from poseidon_lab.errors import LabError
from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import CHECKED, Instr, Tick, Touch
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.scalar_replacement import without_small_arrays
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Location, Value, integer


@dataclass(frozen=True)
class Style:
    """The choices that printing leaves open."""

    # These fmas of `prepared(function)` are computed by a helper, and the others as a * b + c. None means all.
    exact_fmas: Container[Value] | None = None
    # These are the shapes of the explored arrays, or for an integer its value, by the parameters' names.
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # This says how often an explored call runs each block, by the labels.
    visits: Mapping[int, float] = field(default_factory=dict)
    commentary: Commentary = field(default_factory=Commentary)


@dataclass(frozen=True)
class Piece:
    lines: list[str]
    # There is an expression for each of the function's results, and a variable for each array that it makes.
    results: list[Expression]
    made: dict[str, str]
    # These are all the variables that the lines and the results name.
    names: frozenset[str]
    # The lines need `import numpy as np`, these other modules, and these definitions of constants and helpers.
    modules: list[str]
    constants: dict[str, str]
    helpers: dict[str, str]
    # These loops still run over single numbers. A place may be unknown.
    scalar_loops: list[Location | None]
    # This many loops have become axes, and this many are printed as loops.
    raised_loops: int
    kept_loops: int


def prepared(function: Function) -> Function:
    """Return the function with only what NumPy has: no emulated format, no primitive and no count of steps."""

    def plain(instr: Instr) -> list[Instr]:
        return [] if isinstance(instr, Tick | Touch) else [replace(instr, flags=instr.flags - {CHECKED})]

    return passes.tidy(without_small_arrays(spelled_out(emulated(function))).map_instructions(plain))


def numpy_piece(
    function: Function,
    arguments: Mapping[str, str],
    taken: Iterable[str] = (),
    style: Style | None = None,
    *,
    points: Container[str] | None = None,
    spare: Container[str] = (),
    names_results: bool = False,
) -> Piece:
    """Print a function's body. `arguments` has a name or a plain expression for each parameter that is not made.

    Each must hold NumPy's scalar or array of the parameter's type, and an array parameter a C-contiguous array. The
    scalar parameters in `points` may hold arrays that broadcast. By default all do, if no parameter is an array.
    The lines bind no name in `taken`, but for the arguments in `spare` once those are no longer needed. With
    `names_results` each result is a variable.
    """
    style = style or Style()
    function = _with_exact_fmas(prepared(function), style.exact_fmas)
    function = with_named_constants(function, style.commentary.constants)
    if points is None:
        points = (
            () if any(param.rank for param in function.params) else [each.name for each in function.params]
        )
    printer = _Printer(function, arguments, [each for each in function.params if each.name in points], style)
    results = printer.results()
    made = {
        param.name: printer.writer.arrays[param.value].variable for param in function.params if param.made
    }
    if names_results:
        results = [printer.writer.kept(code, hint="result") for code in results]
    # The last statement reads all that is handed over. A second reading keeps a variable from being nested there.
    handed = [*results, *made.values()]
    ending = Effect(Code(args=(*handed, *(handed if names_results else made.values()))))
    statements = tidied([*printer.writer.statements, ending], list(made.values()), may_share=not points)

    hidden = {*taken, *arguments.values()}
    tables = printer.writer.tables
    for table in tables:
        table.variable.hint = naming.unused(naming.identifier(table.variable.hint).upper(), hidden)
        table.variable.is_fixed = True
        hidden.add(table.variable.hint)
    names = names_for(statements, hidden, spare)
    comments = comments_for(statements, style.commentary.comments)
    speller = Speller({table.variable: table.variable.hint for table in tables} | names, hidden, comments)
    lines = [*speller.lines(statements[:-1]), *speller.comments_on(ending)]
    texts = [speller.expression(code) for code in ending.code.args]
    helpers = with_callees(speller.helpers)
    constants = speller.constants | {table.variable.hint: speller.lines([table])[0] for table in tables}
    modules = speller.modules | {"math" for name in helpers if "math." in HELPERS[name]}
    return Piece(
        lines,
        texts[: len(results)],
        {name: text.text for name, text in zip(made, texts[len(results) :])},
        frozenset(names.values()),
        sorted(modules),
        constants,
        {name: HELPERS[name] for name in helpers},
        [loop.location for loop, is_scalar in printer.writer.scalar_loops.items() if is_scalar],
        sum(printer.writer.is_axis.values()),
        sum(isinstance(each, Block) and each.is_loop for each in all_statements(statements)),
    )


def _with_exact_fmas(function: Function, exact: Container[Value] | None) -> Function:
    def marked(instr: Instr) -> list[Instr]:
        is_exact = instr.op == "fma" and (exact is None or instr.value in exact)
        return [replace(instr, flags=instr.flags | {EXACT}) if is_exact else instr]

    return function.map_instructions(marked)


class _Printer:
    """Runs the stages on one function, and binds its parameters."""

    def __init__(
        self, function: Function, arguments: Mapping[str, str], points: Sequence[Param], style: Style
    ) -> None:
        values = Values(function.next_id, dict(function.names))
        integers = Integers(function)
        nodes, returned = structured(function, values, style.visits)
        self._nodes, self._returned = Simplifier(integers, values, integers.at_start).run(nodes, returned)
        shapes = shapes_of(self._nodes, integers.shapes)
        self._points = points
        # Each point needs its own copy of a local array, and for that the points must lie along one axis.
        self._is_flat = bool(points) and any(isinstance(node, Allocation) for node in walk(self._nodes))
        if points and escaping_arrays(self._nodes):
            raise LabError(
                f"{function.name} makes an array in a loop and reads it after the loop, which cannot be printed for "
                'all points at once. Make the array before the loop, or use source("numba").'
            )
        sizes = {
            value: size
            for param in function.params
            for value, size in zip(param.shape or [param.value], style.sizes.get(param.name, ()))
        }
        planner = None if points else Planner(self._nodes, shapes, sizes)
        self.writer = writer = Vectorizer(self._nodes, values, integers, shapes, planner)

        for param in function.params:
            if not param.made:
                self._bind(param, Variable(type=param.type, hint=arguments[param.name], is_fixed=True))
        for param in function.params:
            if param.made:
                values.names.setdefault(param.value.id, param.name)
                memory.allocate(writer, param.value, param.type, shapes[param.value], integers.at_start)
        if points:
            self._enter_points()

    def _bind(self, param: Param, variable: Variable) -> None:
        writer = self.writer
        writer.scope.values[param.value] = variable
        if param.rank:
            writer.arrays[param.value] = Storage(variable, writer.integers.shapes[param.value])
        for axis, extent in enumerate(param.shape):
            length = (
                call("len", [variable]) if param.rank == 1 else suffixed(variable, f".shape[{axis}]", I64, ())
            )
            name = writer.values.names.pop(extent.id, "")
            writer.scope.values[extent] = writer.kept(length, hint=name)

    def _enter_points(self) -> None:
        writer = self.writer
        variables = [writer.scope.values[param.value] for param in self._points]
        shapes = [call("np.shape", [variable]) for variable in variables]
        shape = writer.kept(
            call("np.broadcast_shapes", shapes) if len(shapes) > 1 else shapes[0], hint="shape"
        )
        writer.points_shape = shape
        writer.point_arguments = frozenset(param.name for param in self._points)
        if not self._is_flat:
            axis = Axis(0, None)
            for param, variable in zip(self._points, variables):
                variable.axes = (axis,)
                variable.spans = frozenset([param.name])
            writer.scope = replace(writer.scope, axes=(axis,))
            return
        count = writer.as_atom(Code("np.prod({0}, dtype=np.int64)", (shape,)), "count")
        facts = writer.integers.at_start.assuming(count)
        index = writer.values.new(integer(0), "point")
        counter = Counter(writer.integers.leaf(index).highest, ZERO, 1, count)
        axis = Axis(0, writer.integer(count), counter)
        writer.scope = Scope((axis,), writer.scope.values, certain=facts, counters=(counter,))
        writer.define(index, call("np.arange", [writer.integer(count)], I64, (axis,)))
        for param, variable in zip(self._points, variables):
            flat = Code("np.broadcast_to({0}, {1}).flatten()", (variable, shape), param.type, (axis,))
            writer.define(param.value, flat)

    def results(self) -> list[Code]:
        """Print the body, and return the results. Those of points are new arrays of the full shape, or scalars."""
        writer = self.writer
        writer.write(self._nodes)
        codes = [writer.operand(operand) for operand in self._returned]
        if not self._points:
            return codes
        axes = writer.scope.axes
        assert writer.points_shape
        if self._is_flat:
            form = "np.array({0}).reshape({1})[()]"
            return [
                Code(form, (expanded(code, axes), writer.points_shape), code.type, axes) for code in codes
            ]
        assigned: dict[Variable, list[Code]] = {}
        for statement in all_statements(writer.statements):
            if isinstance(statement, Assign):
                assigned.setdefault(statement.variable, []).append(statement.value)
        finished = []
        handed: set[Variable] = set()
        for code in codes:
            if not writer.is_full(code, axes) or not _is_new(code, assigned, handed):
                code = call("_filled", [writer.points_shape, code], code.type, axes)
            elif defining(code).op in ("", "np.where"):
                code = suffixed(code, "[()]", code.type, axes)
            finished.append(code)
        return finished


def _is_new(code: Code, assigned: Mapping[Variable, list[Code]], handed: set[Variable]) -> bool:
    """Whether an array is sure to share no memory with an argument, or with one of the variables handed out before."""
    pending = [code]
    seen: set[Variable] = set()
    while pending:
        code = pending.pop()
        if not isinstance(code, Variable):
            if viewed(code):
                return False
        elif code.is_fixed or code in handed:
            return False
        elif code not in seen:
            seen.add(code)
            pending += assigned[code]
    handed |= seen
    return True
