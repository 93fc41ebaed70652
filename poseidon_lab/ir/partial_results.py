"""Gives a loop's sum, maximum or minimum many partial results, so that its passes can run side by side.

Pass number k folds its term into `partial[k & (L - 1)]`, and the L partial results are combined in pairs after the
loop. The order of the additions thus stands in the IR, and is the same in SIMD code, scalar code and printed source.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.folding_loops import Fold, SimpleLoop, read_afterwards, simple_loop
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, IntegerOperation, Phi
from poseidon_lab.ir.types import F32, F64, FORMATS, I64
from poseidon_lab.ir.values import Const, Operand, Value, integer

# The partial results of one fold fill four registers of AVX2, which hides the latency of an addition. More would
# spill, and would make short loops slower.
_PARTIAL_BYTES = 128


def with_partial_results(function: Function, folds: Mapping[Value, Fold]) -> Function:
    """Return the function with partial results for these phis.

    The folds were found in the kernel as written. Its steps may have been rewritten since, which does no harm while
    they compute the same real function. A phi stays as it is if later code reads anything but its final value.
    """
    for phi, fold in folds.items():
        if phi not in function.definition:
            continue
        header = function.home[phi]
        if loop := simple_loop(function, header, cfg.loops(function)[header]):
            function = _Splitter(function, loop, phi, fold).run()
    return function


class _Splitter:
    """Splits one phi of a loop's header into partial results."""

    def __init__(self, function: Function, loop: SimpleLoop, phi: Value, fold: Fold) -> None:
        definition = function.definition[phi]
        assert isinstance(definition, Phi)
        self._function = function
        self._loop = loop
        self._phi = definition
        self._fold = fold
        self._update = definition.operand_from(loop.latch)
        self._stored = _before_widening(function, self._update)
        self._builder = Builder.editing(function)
        self._builder.location = definition.location
        self._start = definition.operand_from(loop.before)
        self._count = _PARTIAL_BYTES * 8 // self._stored.type.format.bits

    def run(self) -> Function:
        function = self._function
        loop = self._loop
        finals = {self._update, self._stored} if loop.tests_last else {self._phi.value}
        read = read_afterwards(function, loop, self._phi.value)
        if not read <= finals or self._stored.type not in FORMATS:
            return function
        builder = self._builder
        with self._at_end_of(loop.before):
            partials = self._emit_array()
        running = self._emit_load_and_store(partials)
        self._emit_combination(partials, read)
        draft = builder.finish(function.name, function.results)
        return passes.tidy(passes.replace_values(draft, {self._phi.value: running}))

    @contextmanager
    def _inserting(self, label: int, position: int) -> Iterator[None]:
        """Emit the instructions of the `with` in front of the one at this position of a block."""
        instrs = self._builder.blocks[label]
        rest = instrs[position:]
        del instrs[position:]
        self._builder.current = label
        yield
        instrs += rest

    def _at_end_of(self, label: int) -> AbstractContextManager[None]:
        return self._inserting(label, -1)

    def _emit_array(self) -> Value:
        """Emit the array of partial results, each with a value that leaves the final result as it is."""
        builder = self._builder
        type_ = self._stored.type
        partials = builder.alloca(type_, self._count, zeroed=False)
        builder.name(partials, f"{self._function.names.get(self._phi.value.id, self._fold.value)}_parts")
        # Adding 0.0 would change the sign of a zero. An extreme may meet its starting value any number of times.
        neutral = Const(-0.0, type_) if self._fold is Fold.SUM else builder.cast(self._start, type_)
        for index in range(self._count):
            builder.store(partials, integer(index), neutral)
        return partials

    def _emit_load_and_store(self, partials: Value) -> Operand:
        """Emit the loop's accesses of its partial result, and return the value that takes the phi's place."""
        builder = self._builder
        loop = self._loop
        number = self._pass_number()
        first = self._first_working_block()
        with self._inserting(first, sum(isinstance(instr, Phi) for instr in builder.blocks[first])):
            index = builder.operation("iand", number, integer(self._count - 1))
            running = builder.cast(builder.load(self._stored.type, partials, index), self._phi.value.type)
        with self._at_end_of(loop.end_of_pass):
            builder.store(partials, index, self._stored)
        return running

    def _first_working_block(self) -> int:
        """Return the header, or the block after it if the header only tests whether to go on."""
        loop = self._loop
        header = self._function.block[loop.header]
        reads_the_phi = any(self._phi.value in instr.args for instr in header.instrs)
        if loop.tests_last or reads_the_phi:
            return loop.header
        return next(label for label in header.successors if label in loop.body)

    def _pass_number(self) -> Value:
        """Return a phi that counts the loop's passes from 0, which is added if the loop has none."""
        loop = self._loop
        for phi in self._function.block[loop.header].phis:
            step = self._function.definition_of(phi.operand_from(loop.latch))
            counts = isinstance(step, IntegerOperation) and step.op == "iadd"
            starts_at_zero = phi.operand_from(loop.before) == integer(0)
            if step and counts and starts_at_zero and set(step.args) == {phi.value, integer(1)}:
                return phi.value
        builder = self._builder
        number = builder.value(I64)
        with self._at_end_of(loop.end_of_pass):
            following = builder.operation("iadd", number, integer(1))
        with self._inserting(loop.header, 0):
            builder.append(Phi((integer(0), following), number, sources=(loop.before, loop.latch)))
        return number

    def _emit_combination(self, partials: Value, read: set[Value]) -> None:
        """Combine the partial results and the starting value on the loop's way out, for the later code to read."""
        builder = self._builder
        loop = self._loop
        later = [label for label in self._function.block if label not in loop.body]
        way_out = builder.new_block()
        exiting = builder.blocks[loop.exiting]
        exiting[-1] = exiting[-1].relabelled({loop.after: way_out})
        builder.rename_predecessor(loop.after, loop.exiting, way_out)

        builder.current = way_out
        parts: Sequence[Operand]
        parts = [builder.load(self._stored.type, partials, integer(index)) for index in range(self._count)]
        while len(parts) > 1:
            # Halves are combined, so that each round is a few operations on whole vectors.
            half = len(parts) // 2
            parts = [self._emit_fold(a, b) for a, b in zip(parts[:half], parts[half:])]
        total = self._emit_fold(self._start, builder.cast(parts[0], self._start.type))
        totals: dict[Operand, Operand] = {value: builder.cast(total, value.type) for value in read}
        builder.jump(loop.after)
        for label in later:
            instrs = builder.blocks[label]
            instrs[:] = [instr.with_args(totals.get(arg, arg) for arg in instr.args) for instr in instrs]

    def _emit_fold(self, a: Operand, b: Operand) -> Operand:
        emit = self._builder.operation
        match self._fold:
            case Fold.SUM:
                return emit("add", a, b)
            case Fold.FMAX | Fold.FMIN:
                return emit(self._fold.value, a, b)
            case Fold.MAXIMUM | Fold.MINIMUM:
                a_wins = emit("gt" if self._fold is Fold.MAXIMUM else "lt", a, b)
                # If b is NaN, the comparison fails and b is taken. So a NaN on either side is passed on.
                return emit("select", emit("or", a_wins, emit("ne", a, a)), a, b)


def _before_widening(function: Function, update: Operand) -> Operand:
    """Return the binary32 number that a binary64 update was converted from, or else the update itself."""
    cast = function.definition_of(update)
    if isinstance(cast, Cast) and cast.operand.type is F32 and update.type is F64:
        return cast.operand
    return update
