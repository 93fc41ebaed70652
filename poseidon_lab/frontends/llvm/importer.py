"""An LLVM function, with everything that it calls inlined, as a function of the lab."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.frontends.llvm import exponents, failures, functions, matrices, runtime
from poseidon_lab.frontends.llvm.canonical import PASSES_NAN_MARK
from poseidon_lab.frontends.llvm.instructions import (
    NARROW_BITS,
    Frame,
    compute,
    lane_type,
    lanewise,
    leaves,
    shaped,
)
from poseidon_lab.frontends.llvm.memory import Address, Knowledge, Memory, lab_type
from poseidon_lab.frontends.llvm.module import Definition, Line, Module, plain_names
from poseidon_lab.frontends.llvm.syntax import Reader, Statement, Typed, Unsupported
from poseidon_lab.ir import cfg, naming, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import (
    FALSE,
    FOREIGN,
    PASSES_NAN,
    STRICT,
    WHILE_TICKS,
    Const,
    Function,
    Operand,
    Value,
    integer,
)
from poseidon_lab.ir.kernel import Access, Launch
from poseidon_lab.ir.types import I64

_IGNORED = (
    "llvm.lifetime",
    "llvm.assume",
    "llvm.experimental.noalias",
    "llvm.dbg",
    "llvm.prefetch",
    "llvm.invariant",
)
_MAX_CALL_DEPTH = 64


def import_function(
    module: Module, symbol: str, knowledge: Knowledge, launch: Launch | None
) -> tuple[Function, list[Access]]:
    definition, builder = module.functions[symbol], Builder()
    builder.flags = frozenset([FOREIGN])
    memory = Memory(builder, knowledge)
    with _explained(module, builder, f"define {definition.head}{symbol}(...)"), ExitStack() as threads:
        args = _arguments(module, definition, memory)
        per_thread = _array_of_results(definition, memory) if launch else None
        declared = len(builder.params)
        registers = _registers(memory, launch, threads) if launch else {}
        returned = _Inliner(Frame(module, memory, definition, (), registers)).run(args)
        if per_thread:
            place = per_thread.plus(registers["thread"], definition.result.size)
            for (offset, part), value in zip(definition.result.leaves(), leaves(returned)):
                memory.store(place.plus(offset), part.name, value)
            returned = []
    results = [
        value if value.type.is_float else builder.cast(value, I64)
        for value in leaves(returned)
        if not isinstance(value, Address)
    ]
    builder.ret(*results)
    function = builder.finish(plain_names(symbol)[0], [value.type for value in results])
    # Globals become arguments as they are met, and the two bodies of a kernel must list them alike.
    params = [*function.params[:declared], *sorted(function.params[declared:], key=lambda param: param.name)]
    return passes.tidy(replace(function, params=tuple(params))), memory.accesses


@contextmanager
def _explained(module: Module, builder: Builder, text: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        message = f"{error}.\n    {excerpt(re.sub(r',? +[!#].*', '', text), 300)}"
        where = builder.location
        raise LabError(
            f"{where or module.origin}: {message}" + (f"\n    {where.text}" if where and where.text else "")
        ) from None


def _arguments(module: Module, definition: Definition, memory: Memory) -> list[Any]:
    names, args, taken = module.variable_names(definition), [], set[str]()
    for position, param in enumerate(definition.params):
        own = (
            param.value.strip('%"').replace(".coerce", "_")
            if not param.value[1:].isdigit()
            else names.get(param.value)
        )
        name = naming.unused(
            re.sub(r"\W", "_", "result" if "sret" in param.attributes else own or f"arg{position}").rstrip(
                "_"
            ),
            taken,
        )
        taken.add(name)
        if param.type.name == "ptr":
            args.append(
                memory.allocate(("argument", position), name, _pointee_size(module, param), is_argument=True)
            )
            continue
        values = []
        for lane, (_, part) in enumerate(param.type.leaves()):
            if part.name == "ptr":
                raise Unsupported(f"{name} holds pointers; pass each array as an argument of its own")
            value = memory.builder.param(
                f"{name}_{lane}" if param.type.is_compound else name, lab_type(part.name)
            ).value
            if part.bits == 1:
                values.append(memory.integers.test("ne", value, 0))
            elif 0 < part.bits <= NARROW_BITS:
                values.append(memory.integers.wrapped(value, part.bits))
            else:
                values.append(value)
        args.append(shaped(param.type, iter(values)))
    return args


def _array_of_results(definition: Definition, memory: Memory) -> Address | None:
    """A launch of a device function returns what each thread returned, as one more array."""
    if definition.result.name == "void":
        return None
    if any(part.name in ("ptr", "i1") for _, part in definition.result.leaves()):
        raise Unsupported("a device function that reads its thread's index must return numbers, or nothing")
    name = naming.unused("result", {param.name for param in memory.builder.params})
    return memory.allocate(("argument", len(definition.params)), name, None, is_argument=True)


def _pointee_size(module: Module, param: Typed) -> int | None:
    if tokens := param.attributes.get("sret") or param.attributes.get("byval"):
        return Reader(" ".join(tokens), module.structs).type().size
    return int(param.attributes.get("dereferenceable", ["0"])[0]) or None


def _registers(memory: Memory, launch: Launch, scope: ExitStack) -> dict[str, Operand]:
    """Opens a loop over all the threads of the launch, x fastest."""
    rest: Operand = scope.enter_context(
        memory.builder.counting(integer(math.prod([*launch.grid, *launch.block])))
    )
    memory.builder.name(rest, "thread")
    registers: dict[str, Operand] = {"warpsize": integer(32), "thread": rest}
    for register, extents in (("tid", launch.block), ("ctaid", launch.grid)):
        for axis, extent in zip("xyz", extents):
            registers[f"n{register}.{axis}"] = integer(extent)
            registers[f"{register}.{axis}"] = (
                memory.integers.op("imod", rest, extent) if extent > 1 else integer(0)
            )
            rest = memory.integers.op("idiv", rest, extent)
    return registers


@dataclass
class _Join:
    """Where edges meet. A pointer crosses them as a number, in the form that goes with its buffers."""

    label: int
    # For each edge so far: the block that it leaves, and the values that it brings.
    edges: dict[int, list[Any]]
    merged: list[Any] | None = None


class _Inliner:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.memory, self.builder = frame, frame.memory, frame.memory.builder
        self.blocks = frame.function.blocks
        self.joins = {label: _Join(self.builder.new_block(), {}) for label in (*self.blocks, "exit")}
        self.names = frame.module.variable_names(frame.function)
        self.outer = self.builder.location

    def run(self, args: Sequence[Any]) -> Any:
        frame, memory = self.frame, self.memory
        for param, arg in zip(frame.function.params, args):
            if "byval" in param.attributes:
                arg = self._own_copy(param, arg)
            frame.values[param.value] = arg
        ends = failures.dead_ends(frame.function)
        targets = {
            label: [] if label in ends else failures.targets(lines) for label, lines in self.blocks.items()
        }
        order = cfg.reverse_postorder(next(iter(self.blocks)), targets)
        headers = _loop_headers(order, targets)
        self._leave("", order[0])
        for label in order:
            phis = [line for line in self.blocks[label] if line.text.startswith("phi ")]
            for line, value in zip(phis, self._enter(label, phis)):
                self._define(line, value)
            for line in self.blocks[label][len(phis) :]:
                with self._at(line):
                    if label in headers and line is self.blocks[label][len(phis)]:
                        memory.builder.tick(integer(WHILE_TICKS))
                    if label in ends and line is ends[label][0]:
                        self._fail(ends[label][1])
                        break
                    self._run(label, line)
        if not self.joins["exit"].edges:
            raise Unsupported(f"{plain_names(frame.function.symbol)[0]} never returns")
        self.builder.location = self.outer
        return self._enter("exit", [])[0]

    def _own_copy(self, param: Typed, address: Address) -> Address:
        """A struct that is passed by value must not change for the caller."""
        size, key = _pointee_size(self.frame.module, param) or 0, (*self.frame.path, param.value)
        copy = self.memory.allocate(key, naming.identifier(param.value) + "_copy", size)
        self.memory.fill(copy, address, integer(size))
        return copy

    @contextmanager
    def _at(self, line: Line) -> Iterator[None]:
        module = self.frame.module
        # An instruction that LLVM moved or merged has no line, so it borrows that of a user.
        users = self.frame.function.users.get(line.result or "", [])
        found = next(filter(None, (module.location(own.text) for own in (line, *users))), None)
        in_header = found and self.outer and self.outer.text and not found.text
        self.builder.location = self.outer if in_header else found or self.outer or module.line_in_file(line)
        with _explained(module, self.builder, f"{line.result} = {line.text}" if line.result else line.text):
            self.builder.check_size()
            yield

    def _define(self, line: Line, value: Any) -> None:
        if line.result:
            self.frame.values[line.result] = value
            if isinstance(value, Value) and line.result in self.names:
                self.builder.name(value, self.names[line.result])

    def _run(self, label: str, line: Line) -> None:
        statement, builder, ints = line.statement, self.builder, self.memory.integers
        if statement.opcode in ("br", "switch"):
            subject, *cases = [self.frame.get(operand) for operand in statement.operands] or [None]
            tests = (
                [ints.test("eq", builder.cast(subject, I64), builder.cast(case, I64)) for case in cases]
                if statement.opcode == "switch"
                else [subject]
            )
            *taken, default = (
                (*statement.labels[1:], statement.labels[0])
                if statement.opcode == "switch"
                else statement.labels
            )
            for test, target in zip(tests, taken):
                builder.current, otherwise = builder.branch(test)
                self._leave(label, target)
                builder.current = otherwise
            self._leave(label, default)
        elif statement.opcode == "unreachable":
            self._fail("reaches code that was never meant to run")
        elif statement.opcode == "ret":
            self._return(*statement.operands)
        elif failures.names_a_stream(line):
            self._define(line, Address(frozenset()))
        else:
            self._define(
                line,
                self._call(statement, line) if statement.callee else compute(self.frame, statement, line),
            )

    def _return(self, value: Typed | None = None) -> None:
        result = self.frame.function.result
        self._jump(
            self.joins["exit"],
            [[] if result.name == "void" else self.frame.get(value or Typed(result, None))],
        )

    def _fail(self, deed: str) -> None:
        self.memory.integers.check(FALSE, f"the kernel {deed}")
        self._return()

    def _leave(self, source: str, target: str) -> None:
        phis = [line.statement for line in self.blocks[target] if line.text.startswith("phi ")]
        self._jump(
            self.joins[target], [self.frame.get(phi.operands[phi.labels.index(source)]) for phi in phis]
        )

    def _jump(self, join: _Join, values: list[Any]) -> None:
        if join.merged is None:
            join.edges[self.builder.current] = values
            return  # The jump is written once it is known in what form pointers must arrive.
        for phi, value in zip(leaves(join.merged), leaves(values), strict=True):
            own = phi.terms[0][0] if isinstance(phi, Address) else phi
            self.builder.extend_phi(join.label, own, self._arriving(value, phi))
        self.builder.jump(join.label)

    def _arriving(self, value: Any, like: Any) -> Operand:
        if isinstance(value, Address):
            return self.memory.number(self.memory.relative_to(value, like.buffers))
        if value.type is not like.type:
            raise Unsupported("a choice between an integer and the bits of a float is not supported")
        return value

    def _enter(self, label: str, phis: Sequence[Line]) -> list[Any]:
        join, builder = self.joins[label], self.builder

        def form(line: Line | None, *values: Any) -> Any:
            if not isinstance(values[0], Address):
                return values[0]
            if line and line.statement.type.name == "ptr":
                return Address(self.frame.buffers_of(Typed(line.statement.type, line.statement)))
            sets = [value.buffers for value in values]
            return Address(None if line or None in sets else frozenset().union(*sets))

        columns = zip([*phis, None], zip(*join.edges.values()))
        forms = [lanewise(functools.partial(form, line), *column) for line, column in columns]
        arriving = {}
        for source, values in join.edges.items():
            builder.current = source
            arriving[source] = [
                self._arriving(value, like) for value, like in zip(leaves(values), leaves(forms))
            ]
            builder.jump(join.label)
        builder.current = join.label
        merged = (builder.phi(dict(zip(arriving, column))) for column in zip(*arriving.values()))
        join.merged = lanewise(
            lambda like: like.plus(next(merged)) if isinstance(like, Address) else next(merged), forms
        )
        return join.merged

    def _call(self, statement: Statement, line: Line) -> Any:
        frame, memory, builder = self.frame, self.memory, self.builder
        symbol, name = statement.callee.strip('@"'), functions.base_name(statement.callee)
        if symbol.startswith(_IGNORED):
            return None
        if failures.prints(symbol):
            for value in (frame.get(x) for x in statement.operands if x.type.name == "double"):
                # A check that always holds keeps the operations behind the value, which upstream gives slots.
                tests = (builder.operation(op, value, value) for op in ("eq", "ne"))
                memory.integers.check(builder.operation("or", *tests), "")
            return integer(0)
        args = [frame.get(operand) for operand in statement.operands if operand.type.name != "metadata"]
        if statement.callee in frame.module.functions and not symbol.startswith("__nv_"):
            if len(frame.path) > _MAX_CALL_DEPTH or any(
                statement.callee == caller for caller, _ in frame.path
            ):
                raise Unsupported("recursion is not supported")
            path = (*frame.path, (frame.function.symbol, line.rank))
            return _Inliner(
                Frame(frame.module, memory, frame.module.functions[statement.callee], path, frame.registers)
            ).run(args)
        if (register := symbol.removeprefix("llvm.nvvm.read.ptx.sreg.")) in frame.registers:
            return frame.registers[register]
        if name.removesuffix(".inline") in ("memcpy", "memmove", "memset"):
            if name.startswith("memset") and not isinstance(args[1], Const):
                raise Unsupported("memset with a value that is not constant is not supported")
            memory.fill(
                args[0], bytes([args[1].value % 256]) if name.startswith("memset") else args[1], args[2]
            )
            return args[0]
        if symbol.startswith(matrices.PREFIX):
            vector = statement.type if statement.type.is_compound else statement.operands[0].type
            return matrices.call(memory, symbol, args, lane_type(vector))
        if (result := runtime.call(memory, symbol, args)) is not None:
            return result
        if PASSES_NAN_MARK in line.text and name in ("maxnum", "minnum"):
            with builder.flagged(PASSES_NAN):
                return self._library(name, statement, args, line)
        if "constrained" not in symbol and not functions.ROUNDED.fullmatch(symbol):
            return self._library(name, statement, args, line)
        modes = [operand.value for operand in statement.operands if operand.type.name == "metadata"]
        if any(
            mode.startswith('"round.') and mode not in ('"round.dynamic"', '"round.tonearest"')
            for mode in modes
        ):
            raise Unsupported("only rounding to nearest is supported")
        with builder.flagged(STRICT):
            if name.startswith("fcmp"):
                return lanewise(
                    functools.partial(functions.float_comparison, builder, frozenset([modes[0].strip('"')])),
                    *args,
                )
            if re.fullmatch(r"fp(ext|trunc|to.i)|.itofp", name):
                return compute(frame, replace(statement, opcode=name, operands=statement.operands[:1]), None)
            return self._library(name, statement, args, line)

    def _library(self, name: str, statement: Statement, args: list[Any], line: Line) -> Any:
        builder, type_, slot = self.builder, lane_type(statement.type), self.frame.slot(line, statement)

        def scalar(own: str, *lane: Operand) -> Operand:
            result = functions.float_operation(builder, own, lane, slot if own == name else None)
            if result and type_.bits:
                return builder.cast(result, I64)
            if own in ("add", "mul", "and", "or", "xor") and not result:
                return self.memory.integers.binary(own, lane[0], lane[1], type_.bits)
            if (result := result or functions.other_function(builder, own, lane, type_)) is None:
                raise Unsupported(_refusal(statement.callee))
            return result

        if name == "sincos":
            both = [lanewise(functools.partial(scalar, own), args[0]) for own in ("sin", "cos")]
            for address, value in zip(args[1:], both):
                self.memory.store(address, statement.operands[0].type.name, value)
            return both
        if name in exponents.SPLITTING and not statement.operands[0].type.is_compound:
            first, second = exponents.SPLITTING[name](builder, args[0])
            if len(args) == 1:
                return [first, second]
            self.memory.store(args[1], type_.name if second.type.is_float else "i32", second)
            return first
        if name.startswith("vector.reduce."):
            return functools.reduce(
                functools.partial(scalar, name.removeprefix("vector.reduce.")), leaves(args)
            )
        if not args or any(isinstance(arg, Address) for arg in leaves(args)):
            return scalar(f"{name}?")
        return lanewise(functools.partial(scalar, name), *args)


def _refusal(callee: str) -> str:
    if re.match(r"@llvm\.nvvm\.bar", callee):
        return "barriers are not supported"
    if re.match(r"@((m|c|re)alloc|_Zn[wa][mj].*)$", callee):
        return "heap memory is not supported"
    where = "" if callee.startswith("@llvm.") else " is not defined in this file, and"
    return f"{plain_names(callee)[0]}{where} is not supported"


def _loop_headers(order: Sequence[str], targets: dict[str, list[str]]) -> set[str]:
    rank = {label: position for position, label in enumerate(order)}
    dominators = {order[0]: {order[0]}}
    for label in order:
        for target in targets[label]:
            if rank[target] > rank[label]:
                dominators[target] = dominators.get(target, dominators[label]) & dominators[label] | {target}
    back = [(label, target) for label in order for target in targets[label] if rank[target] <= rank[label]]
    if any(target not in dominators[label] for label, target in back):
        raise Unsupported("a jump into the middle of a loop is not supported")
    return {target for _, target in back}
