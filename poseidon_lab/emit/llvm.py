"""LLVM IR as text. It carries no fast-math flag, so LLVM neither fuses nor reorders."""

import math
import struct
import sys
from collections.abc import Iterable, Sequence

from poseidon_lab.ir import libm, naming, passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import CHECKED, TRUE, Const, Function, Instr, Operand, Param, Value
from poseidon_lab.ir.instructions import Alloca, Branch, Jump, Perturb, Phi, Table
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, spelled_out
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import BOOL, F32, F64, I64, Type

# Upstream's hash for the sign of a perturbation.
_MIXER = 0xFF51AFD7ED558CCD
_INTEGER = {"iadd": "add", "isub": "sub", "imul": "mul", "iand": "and", "ior": "or", "ixor": "xor"}
# As intrinsics these are still calls to libm, with its bits, but do not keep a loop from being vectorised.
_INTRINSICS: tuple[str, ...] = ("exp", "log", "log2", "log10")
# On macOS, LLVM would merge these two into __sincos_stret, which need not round as they do.
if sys.platform != "darwin":
    _INTRINSICS += ("sin", "cos")
# Local arrays beyond this total go on the heap. A thread on Windows may have just 1 MiB of stack.
_STACK_BYTES = 2**17


def _number(constant: Const) -> str:
    if not constant.type.is_float:
        return str(constant.value).lower()
    if abs(constant.value) < 2**20 and constant.value * 1024 % 1 == 0:
        return f"{constant.value:.10f}".rstrip("0") + "0" * (constant.value % 1 == 0)
    return "0x" + struct.pack(">d", constant.value).hex().upper()


def product_slot(instr: Instr) -> str:
    return f"product.{instr.value.id}"


class Emitter:
    """Writes instructions on scalars, or on vectors of `lanes` of them.

    Local arrays that do not fit in `stack_bytes` go on the heap. The caller writes `frees` before each `ret`.
    """

    def __init__(self, function: Function, stack_bytes: float = math.inf) -> None:
        self.function = function = spelled_out(emulated(function), EXPONENT_OPS)
        self.names = naming.unique_names(function)
        self.stops = Stops(function)
        self.globals: dict[str, None] = {}
        self.tables: dict[Value, str] = {}
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.failures: list[tuple[int, str]] = []
        self.label = ""
        self.lanes = 1
        self.stack_left = stack_bytes
        self.frees: list[str] = []

    def type(self, scalar: str) -> str:
        return f"<{self.lanes} x {scalar}>" if self.lanes > 1 else scalar

    def suffix(self, type_: Type) -> str:
        """The type, as an intrinsic's name spells it."""
        return f"v{self.lanes}" * (self.lanes > 1) + (f"f{type_.format.bits}" if type_.is_float else type_)

    def literal(self, scalar: str, text: object) -> str:
        return f"splat ({scalar} {text})" if self.lanes > 1 else str(text)

    def ref(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return self.tables.get(operand) or f"%{self.names[operand]}"
        return self.literal(operand.type, _number(operand))

    def typed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(f"{self.type(operand.type)} {self.ref(operand)}" for operand in operands)

    def temporary(self, text: str) -> str:
        name = f"%x.{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def call(self, result: str, callee: str, args: Sequence[Operand], attributes: str = "") -> str:
        self.globals[
            f"declare {result} @{callee}({', '.join(self.type(a.type) for a in args)}){attributes}"
        ] = None
        return f"call {result} @{callee}({self.typed(args)})"

    def stop_if(self, failed: str, instr: Instr) -> None:
        self.failures.append((self.stops.code(instr), self.label))
        self.label = f"ok.{len(self.failures)}"
        self.lines += [f"  br i1 {failed}, label %stop.here, label %{self.label}", f"{self.label}:"]

    def body(self) -> None:
        """Everything but the `ret`, which the caller writes."""
        last_label, phis = {}, []
        for block in self.function.blocks:
            self.label = f"block.{block.label}"
            self.lines.append(f"{self.label}:")
            for instr in block.instrs:
                if isinstance(instr, Phi):
                    phis.append((len(self.lines), instr))
                    self.lines.append("")
                elif (text := self.instruction(instr)) is not None:
                    self.lines.append(f"  {self.ref(instr.result)} = {text}" if instr.result else f"  {text}")
            last_label[block.label] = self.label
        for index, phi in phis:
            arms = ", ".join(f"[ {self.ref(a)}, %{last_label[p]} ]" for a, p in zip(phi.args, phi.sources))
            self.lines[index] = f"  {self.ref(phi.value)} = phi {phi.value.type} {arms}"

    def instruction(self, instr: Instr) -> str | None:
        op, args = instr.op, instr.args
        pair = f"{self.type(args[0].type)} {', '.join(map(self.ref, args))}" if args else ""
        if op in OPERATORS:
            row, type_ = OPERATORS[op], instr.value.type
            if row.symbol:
                return f"{row.llvm} {pair}"
            if row.llvm or op in _INTRINSICS:
                return self.call(self.type(type_), f"{row.llvm or f'llvm.{op}'}.{self.suffix(type_)}", args)
            # Without nobuiltin, LLVM would turn pow(x, 2) into x * x, which libm does not always give.
            return self.call(
                type_, libm.symbol(op, type_), args, " nobuiltin nounwind willreturn memory(none)"
            )
        if op in COMPARISONS:
            if args[0].type.is_float:
                return f"fcmp {'une' if op == 'ne' else 'o' + op} {pair}"
            return f"icmp {op if op in ('eq', 'ne') else 's' + op} {pair}"
        if CHECKED in instr.flags:
            fields, name = f"{{ {self.type(I64)}, {self.type(BOOL)} }}", f"llvm.s{_INTEGER[op]}.with.overflow"
            both = self.temporary(self.call(fields, f"{name}.{self.suffix(I64)}", args))
            self.stop_if(self.temporary(f"extractvalue {fields} {both}, 1"), instr)
            return f"extractvalue {fields} {both}, 0"
        match instr:
            case Perturb():
                return self.perturb(instr)
            case Jump():
                return f"br label %block.{instr.target}"
            case Branch():
                return f"br {pair}, label %block.{instr.if_true}, label %block.{instr.if_false}"
        match op:
            case _ if op in _INTEGER or op in ("and", "or"):
                return f"{_INTEGER.get(op, op)} {pair}"
            case "idiv" | "imod":
                return self.floor_division(op, *map(self.ref, args))
            case "not":
                return f"xor {pair}, {self.ref(TRUE)}"
            case "pow2" | "logb":
                return self.exponent(instr)
            case "select":
                return f"select {self.typed(args)}"
            case "cast":
                return self.cast(instr)
            case "product":
                return self.product(instr)
            case "check" | "expect":
                self.stop_if(self.temporary(f"xor {pair}, {self.ref(TRUE)}"), instr)
            case "tick":
                left = self.temporary("load i64, ptr %steps.left")
                self.stop_if(self.temporary(f"icmp slt i64 {left}, {self.ref(args[0])}"), instr)
                return f"store i64 {self.temporary(f'sub i64 {left}, {self.ref(args[0])}')}, ptr %steps.left"
            case "load" | "store" | "alloca" | "table":
                return self.memory(instr)
        return None

    def product(self, instr: Instr) -> str:
        """A call to the function whose address the JIT puts into a global."""
        words, target = f"%words.{instr.value.id}", product_slot(instr)
        self.prologue.append(f"  {words} = alloca [{len(instr.args)} x i64]")
        self.globals[f"@{target} = global ptr null"] = None
        for position, arg in enumerate(instr.args):
            word = self.typed([arg])
            if arg.type in (F32, BOOL):
                opcode, wide = ("fpext", F64) if arg.type is F32 else ("zext", I64)
                word = f"{wide} {self.temporary(f'{opcode} {word} to {wide}')}"
            address = self.temporary(f"getelementptr i64, ptr {words}, i64 {position}")
            self.lines.append(f"  store {word}, ptr {address}")
        return f"call i64 {self.temporary(f'load ptr, ptr @{target}')}(ptr {words})"

    def cast(self, instr: Instr) -> str:
        source, target = instr.args[0].type, instr.value.type
        if target is I64 and source.is_float:
            return self.call(
                self.type(I64), f"llvm.fptosi.sat.{self.suffix(I64)}.{self.suffix(source)}", instr.args
            )
        if source.is_float:
            opcode = "fpext" if target is F64 else "fptrunc"
        else:
            opcode = "sitofp" if source is not BOOL else "uitofp" if target.is_float else "zext"
        return f"{opcode} {self.typed(instr.args)} to {self.type(target)}"

    def exponent(self, instr: Instr) -> str:
        """A whole number plus 2**fraction_bits has that number in its low bits, so no conversion is needed."""
        type_, x = instr.value.type, self.ref(instr.args[0])
        real, word, shift = self.type(type_), f"i{type_.format.bits}", type_.format.precision - 1
        words, places, biased = (
            self.type(word),
            self.literal(word, shift),
            Const(2.0**shift + type_.format.emax, type_),
        )
        if instr.op == "pow2":
            bits = self.temporary(
                f"bitcast {real} {self.temporary(f'fadd {real} {x}, {self.ref(biased)}')} to {words}"
            )
            return f"bitcast {words} {self.temporary(f'shl {words} {bits}, {places}')} to {real}"
        field = self.temporary(f"lshr {words} {self.temporary(f'bitcast {real} {x} to {words}')}, {places}")
        bits = self.temporary(f"or {words} {field}, {self.literal(word, shift + type_.format.emax << shift)}")
        return f"fsub {real} {self.temporary(f'bitcast {words} {bits} to {real}')}, {self.ref(biased)}"

    def perturb(self, instr: Perturb) -> str:
        type_, wide = instr.value.type, self.ref(instr.args[0])
        wide = wide if type_ is F64 else self.temporary(f"fpext float {wide} to double")

        def mixed(word: str) -> str:
            return self.temporary(f"xor i64 {word}, {self.temporary(f'lshr i64 {word}, 33')}")

        word = mixed(self.temporary(f"bitcast double {wide} to i64"))
        word = mixed(self.temporary(f"mul i64 {word}, {_MIXER - 2**64}"))
        odd = self.temporary(f"trunc i64 {word} to i1")
        factors = self.typed([Const(1 + instr.size, F64), Const(1 - instr.size, F64)])
        product = f"fmul double {wide}, {self.temporary(f'select i1 {odd}, {factors}')}"
        return product if type_ is F64 else f"fptrunc double {self.temporary(product)} to float"

    def floor_division(self, op: str, a: str, b: str) -> str:
        whole, truth, new = self.type(I64), self.type(BOOL), self.temporary
        zero, one, minus_one = (self.literal(I64, n) for n in (0, 1, -1))
        # Dividing the least integer by -1 would trap, and so would the 0 of an idle lane.
        trapping = new(f"icmp ule {whole} {new(f'add {whole} {b}, {one}')}, {one}")
        divisor = new(f"select {truth} {trapping}, {whole} {one}, {whole} {b}")
        rest = new(f"srem {whole} {a}, {divisor}")
        differ = new(f"icmp slt {whole} {new(f'xor {whole} {rest}, {b}')}, {zero}")
        adjust = new(f"and {truth} {differ}, {new(f'icmp ne {whole} {rest}, {zero}')}")
        if op == "imod":
            return f"add {whole} {rest}, {new(f'select {truth} {adjust}, {whole} {b}, {whole} {zero}')}"
        floor = new(
            f"sub {whole} {new(f'sdiv {whole} {a}, {divisor}')}, {new(f'zext {truth} {adjust} to {whole}')}"
        )
        return f"select {truth} {trapping}, {whole} {new(f'mul {whole} {a}, {minus_one}')}, {whole} {floor}"

    def memory(self, instr: Instr) -> str | None:
        if instr.op in ("load", "store"):
            type_ = (instr.result or instr.args[2]).type
            address = self.temporary(f"getelementptr inbounds {type_}, {self.typed(instr.args[:2])}")
            action = f"load {type_}" if instr.result else f"store {self.typed(instr.args[2:])}"
            return f"{action}, ptr {address}"
        if isinstance(instr, Table):
            type_, contents = instr.element_type, instr.values
            name = self.tables[instr.value] = f"@table.{self.names[instr.value]}"
            values = ", ".join(f"{type_} {_number(Const(value, type_))}" for value in contents)
            self.globals[f"{name} = private constant [{len(contents)} x {type_}] [{values}]"] = None
        elif isinstance(instr, Alloca):
            self.local_array(self.ref(instr.value), instr.element_type, instr.count)
        return None

    def local_array(self, name: str, type_: Type, count: int) -> None:
        size = count * type_.dtype.itemsize
        if size <= self.stack_left:
            self.stack_left -= size
            self.prologue.append(f"  {name} = alloca [{count} x {type_}]")
        else:
            self.globals["declare noalias ptr @malloc(i64)"] = None
            self.globals["declare void @free(ptr)"] = None
            self.prologue.append(f"  {name} = call ptr @malloc(i64 {size})")
            self.frees.append(f"  call void @free(ptr {name})")
        self.globals["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
        self.lines.append(f"  call void @llvm.memset.p0.i64(ptr {name}, i8 0, i64 {size}, i1 0)")

    @property
    def returned(self) -> Sequence[Operand] | None:
        last = self.function.blocks[-1].instrs[-1]
        return last.args if last.op == "ret" else None

    def module(self, head: str, opening: Sequence[str]) -> str:
        return "\n".join(
            [*self.globals, "", head, "entry.0:", *self.prologue, *opening, *self.lines, "}", ""]
        )


def llvm_source(function: Function, header: str) -> str:
    """One point's function. An array is a pointer and its extents; several results are a struct."""
    emitter = Emitter(passes.without_checks(function))
    emitter.body()
    types = function.results
    result = "void" if not types else types[0] if len(types) == 1 else f"{{ {', '.join(types)} }}"
    if emitter.returned is not None:
        value = "poison"
        for position, operand in enumerate(emitter.returned if len(types) > 1 else ()):
            value = emitter.temporary(f"insertvalue {result} {value}, {emitter.typed([operand])}, {position}")
        emitter.lines.append(
            f"  ret {f'{result} {value}' if types[1:] else emitter.typed(emitter.returned) or 'void'}"
        )
    params = emitter.typed(value for param in function.params for value in (param.value, *param.shape))
    head = f"define {result} @{naming.function_name(function.name)}({params}) {{"
    return f"; {header}\n" + emitter.module(head, [f"  br label %block.{function.blocks[0].label}"])


def loop_module(function: Function, uniform: frozenset[str], fixed_steps: int | None = None) -> str:
    """`i64 run(start, stop, steps, arguments..., results...)` over a range of points.

    A scalar is a pointer to one value per point, or to one for all if it is `uniform`. An array is a
    pointer, its stride between points, and its extents. Returns 0, or why and where it stopped.
    """
    emitter = Emitter(function, _STACK_BYTES)
    emitter.body()
    opening = ["  %steps.left = alloca i64", "  br label %point.head", "point.head:"]
    opening.append("  %point.i = phi i64 [ %point.start, %entry.0 ], [ %point.next, %point.tail ]")
    opening.append(f"  store i64 {fixed_steps or '%steps.limit'}, ptr %steps.left")
    for param in function.params:
        name = emitter.ref(param.value)
        opening += _fetch(param, name, "0" if param.name in uniform else "%point.i")
    opening.append(f"  br label %block.{function.blocks[0].label}")
    for position, operand in enumerate(emitter.returned or ()):
        address = emitter.temporary(
            f"getelementptr inbounds {operand.type}, ptr %result.{position}, i64 %point.i"
        )
        emitter.lines.append(f"  store {emitter.typed([operand])}, ptr {address}")
    emitter.lines += ["  br label %point.tail"] * (emitter.returned is not None)
    emitter.lines += [
        "point.tail:",
        "  %point.next = add nuw nsw i64 %point.i, 1",
        "  %point.more = icmp ult i64 %point.next, %point.stop",
        "  br i1 %point.more, label %point.head, label %point.done, !llvm.loop !0",
        "point.done:",
        *emitter.frees,
        "  ret i64 0",
    ]
    if emitter.failures:
        emitter.lines += [
            "stop.here:",
            "  %stop.code = phi i64 "
            + ", ".join(f"[ {code}, %{label} ]" for code, label in emitter.failures),
            f"  %stop.point = shl i64 %point.i, {Stops.CODE_BITS}",
            "  %stop.status = or i64 %stop.point, %stop.code",
            *emitter.frees,
            "  ret i64 %stop.status",
        ]
    # Points are independent and the processor overlaps them by itself, so copies of this loop's
    # body would only cost compile time.
    hints = '!0 = distinct !{!0, !1, !2}\n!1 = !{!"llvm.loop.unroll.disable"}\n'
    hints += '!2 = !{!"llvm.loop.interleave.count", i32 1}\n'
    return emitter.module(f"define i64 @run({run_parameters(emitter)}) nounwind {{", opening) + hints


def run_parameters(emitter: Emitter) -> str:
    params = ["i64 %point.start", "i64 %point.stop", "i64 %steps.limit"]
    for param in emitter.function.params:
        name = emitter.names[param.value]
        params.append(f"ptr noalias %{name}.base")
        params += [f"i64 %{name}.stride", *(f"i64 %{emitter.names[n]}" for n in param.shape)] * bool(
            param.rank
        )
    return ", ".join(params + [f"ptr noalias %result.{i}" for i in range(len(emitter.function.results))])


def _fetch(param: Param, name: str, index: str) -> list[str]:
    element = f"getelementptr inbounds {param.type}, ptr {name}.base, i64"
    if param.rank:
        return [f"  {name}.offset = mul i64 %point.i, {name}.stride", f"  {name} = {element} {name}.offset"]
    return [f"  {name}.address = {element} {index}", f"  {name} = load {param.type}, ptr {name}.address"]
