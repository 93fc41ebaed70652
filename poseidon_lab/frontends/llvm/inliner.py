"""Walks the blocks of an LLVM function, and emits them into the lab's function at the builder's current block."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from poseidon_lab.frontends.llvm import calls, failures
from poseidon_lab.frontends.llvm.addresses import NULL, Address, CallSite
from poseidon_lab.frontends.llvm.copying import memmove
from poseidon_lab.frontends.llvm.frame import Frame
from poseidon_lab.frontends.llvm.instructions import lower_instruction, lower_operand
from poseidon_lab.frontends.llvm.joins import Join
from poseidon_lab.frontends.llvm.mangling import plain_names
from poseidon_lab.frontends.llvm.module import Line
from poseidon_lab.frontends.llvm.refusals import Unsupported, explaining_refusals
from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue
from poseidon_lab.frontends.llvm.values import Lowered
from poseidon_lab.ir import cfg, naming
from poseidon_lab.ir.instructions import WHILE_TICKS
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import FALSE, Location, Operand, Value, integer

# Each level of inlining takes Python frames. A chain of calls that is deeper than this counts as recursion.
_MAX_CALL_DEPTH = 64


class Inliner:
    """Translates one call of one function. The kernel is the outermost call."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._function = frame.function
        self._builder = frame.memory.builder
        self._joins = {label: Join(frame, self._function.phis(label)) for label in self._function.blocks}
        self._exit = Join(frame, [None])
        self._source_names = frame.module.debug_info.variable_names(self._function.body)
        self._call_location = self._builder.location

    def run(self, args: Sequence[Lowered]) -> Lowered:
        """Emit the function's body for these arguments, and return its result, which is [] if it has none.

        Blocks are taken in reverse postorder, so every operand but a phi's is translated before it is used.
        """
        function = self._function
        for param, arg in zip(function.params, args):
            if "byval" in param.attributes:
                arg = self._private_copy(param, arg)
            self._frame.values[param.value] = arg
        # A block that stops the kernel, as a failed assert does, leads nowhere.
        failure_in = failures.failing_blocks(function)
        successors = {
            label: [] if label in failure_in else function.successors(label) for label in function.blocks
        }
        entry = next(iter(function.blocks))
        order = cfg.reverse_postorder(entry, successors)
        headers = _loop_headers(order, successors)
        # Jump from the caller's block to the entry, which has no phis to take values.
        self._joins[entry].add_edge([])
        for label in order:
            self._emit_block(label, failure_in.get(label), is_loop_header=label in headers)
        if not self._exit.is_reached:
            raise Unsupported(f"{plain_names(function.symbol)[0]} never returns")
        self._builder.location = self._call_location
        (result,) = self._exit.enter()
        return result

    def _private_copy(self, param: TypedValue, address: Address) -> Address:
        """Emit a copy of a struct that is passed by value, so that the caller's stays intact. Return its address."""
        frame = self._frame
        size = frame.module.pointee_size(param) or 0
        name = naming.identifier(param.value) + "_copy"
        copy = frame.memory.allocate(frame.local_key(param.value), name, size)
        memmove(frame.memory, copy, address, integer(size))
        return copy

    def _emit_block(self, label: str, failure: failures.Failure | None, *, is_loop_header: bool) -> None:
        """Emit a block's phis, and then its instructions up to its end or its `failure`."""
        phis = self._function.phis(label)
        for phi, value in zip(phis, self._joins[label].enter()):
            self._define(phi, value)
        lines = self._function.blocks[label][len(phis) :]
        for line in lines:
            with self._translating(line):
                if is_loop_header and line is lines[0]:
                    # Each pass of a loop counts against the kernel's limit of steps, so none runs for ever.
                    self._builder.tick(integer(WHILE_TICKS))
                if failure and line is failure.line:
                    self._fail(failure.description)
                    return
                self._emit_line(label, line)

    @contextmanager
    def _translating(self, line: Line) -> Iterator[None]:
        """Attribute to `line` whatever the `with` block emits or refuses. Raise if the function has grown too large."""
        self._builder.location = self._location(line)
        with explaining_refusals(str(line), self._builder, self._frame.module.origin):
            self._builder.check_size()
            yield

    def _location(self, line: Line) -> Location | None:
        """Return the source location to show for an instruction, in the user's file wherever that is possible.

        An inlined instruction that has no location in the user's file takes that of the call.
        """
        debug_info = self._frame.module.debug_info
        location = None
        # An instruction that LLVM moved or merged has no location, so it borrows one from an instruction that uses it.
        for instruction in (line, *self._function.users(line.result)):
            location = debug_info.location(instruction.text)
            if location:
                break
        call = self._call_location
        if location is None:
            return call or debug_info.location_in_ll_file(str(line))
        # Only a location in the user's file has a text.
        if call and call.text and not location.text:
            return call
        return location

    def _define(self, line: Line, value: Lowered) -> None:
        """Record the result of an instruction, and name it as the source does."""
        if not line.result:
            return
        self._frame.values[line.result] = value
        if isinstance(value, Value) and line.result in self._source_names:
            self._builder.name(value, self._source_names[line.result])

    def _emit_line(self, label: str, line: Line) -> None:
        """Emit one instruction, other than a phi, of the block `label`."""
        statement = line.statement
        match statement.opcode:
            case "br":
                conditions = [lower_operand(self._frame, operand) for operand in statement.operands]
                self._branch(label, conditions, statement.labels[:-1], default=statement.labels[-1])
            case "switch":
                self._switch(label, statement)
            case "ret":
                self._return(*statement.operands)
            case "unreachable":
                self._fail("reaches code that was never meant to run")
            case "call" if self._is_inlined(statement.callee):
                self._define(line, self._inline(line))
            case "call":
                self._define(line, calls.lower_call(self._frame, line))
            case "load" if failures.loads_a_c_stream(line):
                # Printing is dropped, so stdout and stderr need no value.
                self._define(line, NULL)
            case _:
                self._define(line, lower_instruction(self._frame, line))

    def _switch(self, source: str, statement: Statement) -> None:
        """Emit the switch that ends the block `source`, as a chain of comparisons and branches."""
        builder = self._builder
        ints = self._frame.memory.integers
        subject, *cases = [lower_operand(self._frame, operand) for operand in statement.operands]
        conditions = [ints.test("eq", builder.cast(subject, I64), builder.cast(case, I64)) for case in cases]
        default, *targets = statement.labels
        self._branch(source, conditions, targets, default)

    def _branch(
        self, source: str, conditions: Sequence[Operand], targets: Sequence[str], default: str
    ) -> None:
        """Leave the block `source` for the target of the first condition that holds, or else for `default`."""
        for condition, target in zip(conditions, targets):
            if_true, if_false = self._builder.branch(condition)
            self._builder.current = if_true
            self._jump(source, target)
            self._builder.current = if_false
        self._jump(source, default)

    def _jump(self, source: str, target: str) -> None:
        """Go to the block `target`, with the values that its phis take when they come from `source`."""
        values = []
        for phi in self._function.phis(target):
            incoming = phi.statement.operands[phi.statement.labels.index(source)]
            values.append(lower_operand(self._frame, incoming))
        self._joins[target].add_edge(values)

    def _return(self, operand: TypedValue | None = None) -> None:
        """Emit a jump to the function's exit with the result, which is all zeros if no `operand` is given."""
        type_ = self._function.result_type
        result = []
        if type_.name != "void":
            result = lower_operand(self._frame, operand or TypedValue(type_, None))
        self._exit.add_edge([result])

    def _fail(self, description: str) -> None:
        """Emit a check that stops the kernel with an error, and then a return, since the block needs a terminator."""
        self._builder.check(FALSE, f"the kernel {description}")
        self._return()

    def _is_inlined(self, callee: str) -> bool:
        """Say whether a call is inlined: the module defines the callee, and it is neither libdevice's nor prints."""
        symbol = callee.strip('@"')
        is_builtin = symbol.startswith("__nv_") or failures.is_printing(symbol)
        return callee in self._frame.module.functions and not is_builtin

    def _inline(self, call: Line) -> Lowered:
        """Emit the callee's body in place of the call, and return its result. Recursion is refused."""
        frame = self._frame
        callee = call.statement.callee
        args = calls.lower_arguments(frame, call.statement)
        if len(frame.call_path) > _MAX_CALL_DEPTH or any(site.caller == callee for site in frame.call_path):
            raise Unsupported("recursion is not supported")
        call_path = (*frame.call_path, CallSite(self._function.symbol, call.rank))
        callee_frame = replace(frame, function=frame.module.functions[callee], call_path=call_path, values={})
        return Inliner(callee_frame).run(args)


def _loop_headers(order: Sequence[str], successors: Mapping[str, Sequence[str]]) -> set[str]:
    """Return the targets of the back edges, given the blocks in reverse postorder.

    A graph is refused if it is irreducible, which is when the target of a back edge does not dominate the edge's
    source. In a reducible graph, one pass over the forward edges finds all dominators.
    """
    rank = {label: position for position, label in enumerate(order)}
    dominators = {order[0]: {order[0]}}
    headers = set()
    for source in order:
        for target in successors[source]:
            if rank[target] > rank[source]:
                through_source = dominators[source] | {target}
                dominators[target] = dominators.get(target, through_source) & through_source
            elif target in dominators[source]:
                headers.add(target)
            else:
                raise Unsupported("a jump into the middle of a loop is not supported")
    return headers
