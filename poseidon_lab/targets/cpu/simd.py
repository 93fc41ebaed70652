"""LLVM IR that runs many points at once, one in each lane. LLVM maps its vectors to AVX2, AVX-512 or NEON.

Every block runs under a mask of the lanes that reach it, and a loop repeats while any lane goes round. A lane
whose `expect` or `check` fails is run again alone by the scalar code, which also words any error.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from poseidon_lab.emit.llvm import Emitter, run_parameters
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import WRAPS, Block, Const, Function, Instr, Operand, Param, Value
from poseidon_lab.ir.instructions import Alloca, Phi
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, F64, I64, PTR
from poseidon_lab.targets.cpu.uniformity import counted_loops, uniform_integers

# A block with this many instructions is worth a test that skips it when no lane is there.
SKIPPED_FROM = 24
# Each value fills this many registers, so that independent chains hide an operation's latency.
_REGISTERS = 4
_MAX_LOCAL_ELEMENTS = 256
_MAX_INSTRUCTIONS = 6000


def has_elementwise_shape(function: Function) -> bool:
    """Whether a point is a few numbers, as opposed to arrays that the kernel walks through."""
    arrays = {param.value for param in function.params}
    instrs = list(function.instructions())
    return (
        instrs[-1].op == "ret"
        and all(
            isinstance(i.args[1], Const) for i in instrs if i.op in ("load", "store") and i.args[0] in arrays
        )
        and sum(i.count for i in instrs if isinstance(i, Alloca)) <= _MAX_LOCAL_ELEMENTS
    )


def suits(function: Function) -> bool:
    ops = [instr.op for instr in function.instructions()]
    calls = any(
        op in ("perturb", "product")
        or op.startswith("approx_")
        or (op in OPERATORS and OPERATORS[op].is_libm_call)
        for op in ops
    )
    return not calls and len(ops) <= _MAX_INSTRUCTIONS and has_elementwise_shape(function)


def lanes_for(function: Function, vector_bits: int) -> int:
    """Where binary64 is read or computed at all, more lanes would only spill it."""
    narrow = not any(value.type is F64 for value in function.home)
    return vector_bits // (32 if narrow else 64) * _REGISTERS


class _Lanes(Emitter):
    def __init__(self, function: Function, vector_bits: int) -> None:
        # LLVM's own integers wrap, and an operation with a flag would not count as uniform.
        super().__init__(function.map_instructions(lambda i: [replace(i, flags=i.flags - {WRAPS})]))
        function = self.function
        self.lanes = self.width = lanes_for(function, vector_bits)
        self.loops, self.mask = cfg.loops(function), ""
        self.truths, self.arrays = self.type(BOOL), {p.value: p for p in function.params if p.rank}
        self.variables: dict[str, str] = {}
        self.written: dict[tuple[Param, int], str] = {}
        uses: dict[Value, set[int]] = {value: set() for value in function.home}
        for block in function.blocks:
            for instr in block.instrs:
                for arg, place in zip(
                    instr.args, instr.sources if isinstance(instr, Phi) else [block.label] * len(instr.args)
                ):
                    if isinstance(arg, Value):
                        uses[arg].add(place)
        own = {value: function.home[value] for value in function.definition if value.type is not PTR}
        self.kept = {value for value, home in own.items() if uses[value] - {home}}
        # Lanes leave a loop at different times, and each must keep the value that it left with.
        leaving = {
            header: {v for v in self.kept if own[v] in body and uses[v] - body}
            for header, body in self.loops.items()
        }
        self.scalars = uniform_integers(function, set[Value]().union(*leaving.values()))
        self.counted = counted_loops(function, self.scalars)
        self.escaping = {v for header in leaving.keys() - self.counted for v in leaving[header]}
        self.here: dict[tuple[Value, int], str] = {}

    def variable(self, name: str, type_: str) -> str:
        """Memory that LLVM turns into registers. It is zero at the start of each vector."""
        self.variables[name] = type_
        return f"ptr %{name}"

    def get(self, name: str, type_: str) -> str:
        return self.temporary(f"load {type_}, {self.variable(name, type_)}")

    def put(self, name: str, type_: str, value: str, mask: str = "") -> None:
        if mask:
            value = self.temporary(
                f"select {self.truths} {mask}, {type_} {value}, {type_} {self.get(name, type_)}"
            )
        self.lines.append(f"  store {type_} {value}, {self.variable(name, type_)}")

    def spread(self, scalar: str, value: str) -> str:
        vector = f"<{self.width} x {scalar}>"
        first = self.temporary(f"insertelement {vector} poison, {scalar} {value}, i64 0")
        return self.temporary(
            f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer"
        )

    def logic(self, op: str, a: str, b: str) -> str:
        return self.temporary(f"{op} {self.truths} {a}, {b}")

    def negated(self, mask: str) -> str:
        return self.logic("xor", mask, "splat (i1 true)")

    def any_lane(self, mask: str) -> str:
        bits = self.temporary(f"bitcast {self.truths} {mask} to i{self.width}")
        return self.temporary(f"icmp ne i{self.width} {bits}, 0")

    def intrinsic(self, result: str, name: str, args: Iterable[tuple[str, str]]) -> str:
        types, texts = zip(*((type_, f"{type_} {value}") for type_, value in args))
        self.globals[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(texts)})"

    def ref(self, operand: Operand) -> str:
        if not isinstance(operand, Value) or operand.type is PTR:
            return super().ref(operand)
        lanes = 1 if operand in self.scalars else self.width
        if operand not in self.kept:
            self.here.setdefault((operand, lanes), super().ref(operand))
        elif (operand, lanes) not in self.here:
            self.here[operand, lanes] = self.get(f"{self.names[operand]}.kept", self.held_as(operand))
        if (operand, self.lanes) not in self.here:
            self.here[operand, self.lanes] = self.spread(operand.type, self.here[operand, lanes])
        return self.here[operand, self.lanes]

    def held_as(self, value: Value) -> str:
        return value.type if value in self.scalars else f"<{self.width} x {value.type}>"

    def stop_if(self, failed: str, instr: Instr) -> None:
        self.put(
            "lanes.failed",
            self.truths,
            self.logic("or", self.get("lanes.failed", self.truths), self.logic("and", self.mask, failed)),
        )

    def sound(self, mask: str) -> str:
        return self.logic("and", mask, self.negated(self.get("lanes.failed", self.truths)))

    def region(self, labels: Iterable[int], header: int | None = None) -> None:
        done: set[int] = set()
        for label in labels:
            if label in self.loops and label != header and label not in done:
                done |= (body := self.loops[label])
                self.lines += [f"  br label %loop.{label}", f"loop.{label}:"]
                self.region([block.label for block in self.function.blocks if block.label in body], label)
                again = self.sound(self.get(f"reach.{label}", self.truths))
                self.put(f"reach.{label}", self.truths, again)
                test = self.any_lane(again)
                self.lines += [f"  br i1 {test}, label %loop.{label}, label %left.{label}", f"left.{label}:"]
            elif label not in done:
                self.block(self.function.block[label])

    def block(self, block: Block) -> None:
        label, self.here = block.label, {}
        always = block in (self.function.blocks[0], self.function.blocks[-1])
        self.mask = "splat (i1 true)" if always else self.get(f"reach.{label}", self.truths)
        self.put(f"reach.{label}", self.truths, "zeroinitializer")
        if skippable := not always and len(block.instrs) >= SKIPPED_FROM:
            test = self.any_lane(self.mask)
            self.lines += [f"  br i1 {test}, label %block.{label}, label %after.{label}", f"block.{label}:"]
        for instr in block.instrs[:-1]:
            self.lanes = 1 if instr.result in self.scalars else self.width
            text = self.step(instr)
            if text is not None and instr.result:
                name, type_ = f"%{self.names[instr.value]}", self.held_as(instr.value)
                self.lines.append(f"  {name} = {text}")
                self.here[instr.value, self.lanes] = name
                if instr.value in self.kept:
                    self.put(f"{name[1:]}.kept", type_, name, self.mask * (instr.value in self.escaping))
        self.lanes, last = self.width, block.instrs[-1]
        masks = [self.mask]
        if last.op == "branch":
            test = self.ref(last.args[0])
            masks = [self.logic("and", self.mask, test), self.logic("and", self.mask, self.negated(test))]
        for target, mask in zip(block.successors, masks):
            self.edge(label, target, mask)
        if label in self.counted:  # This spares a last turn under an empty mask.
            self.lanes = 1
            ways = (f"%{'turn' if to in self.loops[label] else 'left'}.{label}" for to in block.successors)
            self.lines += [
                f"  br i1 {self.ref(last.args[0])}, label {', label '.join(ways)}",
                f"turn.{label}:",
            ]
            self.lanes = self.width
        self.lines += [f"  br label %after.{label}", f"after.{label}:"] * skippable

    def edge(self, source: int, target: int, mask: str) -> None:
        self.put(
            f"reach.{target}", self.truths, self.logic("or", self.get(f"reach.{target}", self.truths), mask)
        )
        # An edge that leaves a loop is passed again and again, by other lanes each time.
        repeated = any(source in body and target not in body for body in self.loops.values())
        for phi, operand in self.function.block[target].edge_copies(source):
            self.lanes, name = 1 if phi in self.scalars else self.width, f"{self.names[phi]}.arrives"
            turning = source in self.loops.get(target, ()) and len(self.function.definition[phi].args) == 2
            only = not repeated and (turning or name not in self.variables)
            self.put(name, self.held_as(phi), self.ref(operand), "" if only or self.lanes == 1 else mask)
        self.lanes = self.width

    def step(self, instr: Instr) -> str | None:
        if instr.op == "phi":
            type_ = self.held_as(instr.value)
            return f"load {type_}, {self.variable(f'{self.names[instr.value]}.arrives', type_)}"
        if instr.op != "tick":
            return self.instruction(instr)
        # The lanes share one allowance. If it runs out, each is run again with its own.
        whole = self.type(I64)
        wanted = self.temporary(
            f"select {self.truths} {self.mask}, {self.typed(instr.args)}, {whole} zeroinitializer"
        )
        most = self.intrinsic("i64", f"vector.reduce.umax.{self.suffix(I64)}", [(whole, wanted)])
        count = instr.args[0].value if isinstance(instr.args[0], Const) else self.temporary(most)
        spent = self.temporary(
            self.intrinsic(
                "i64", "uadd.sat.i64", [("i64", self.get("steps.spent", "i64")), ("i64", f"{count}")]
            )
        )
        self.put("steps.spent", "i64", spent)
        self.stop_if(self.spread(BOOL, self.temporary(f"icmp ugt i64 {spent}, %steps.limit")), instr)
        return None

    def places(self, element: str, base: str, indices: str) -> tuple[str, str]:
        return self.type(PTR), self.temporary(
            f"getelementptr {element}, ptr {base}, {self.type(I64)} {indices}"
        )

    def elements(self, param: Param, index: int) -> tuple[str, str]:
        name = f"%{self.names[param.value]}"
        first = self.temporary(f"getelementptr {param.type}, ptr {name}.base, i64 {index}")
        rows = self.temporary(f"mul {self.type(I64)} %lanes.point, {self.spread(I64, f'{name}.stride')}")
        return self.places(param.type, first, rows)

    def scatter(self, value: tuple[str, str], suffix: str, places: tuple[str, str], mask: str) -> None:
        args = [value, places, (self.truths, mask)]
        self.lines.append("  " + self.intrinsic("void", f"masked.scatter.{suffix}.v{self.width}p0", args))

    def memory(self, instr: Instr) -> str | None:
        if instr.op == "table":
            return super().memory(instr)
        if isinstance(instr, Alloca):  # Element i of every lane, then element i + 1.
            whole = f"[{instr.count} x {self.type(instr.element_type)}]"
            self.prologue.append(f"  {self.ref(instr.value)} = alloca {whole}")
            self.lines.append(f"  store {whole} zeroinitializer, ptr {self.ref(instr.value)}")
            return None
        (array, index), element = instr.args[:2], (instr.result or instr.args[2]).type
        assert isinstance(array, Value)
        vector, mask, param = self.type(element), self.sound(self.mask), self.arrays.get(array)
        name = f"{self.names[array]}.{getattr(index, 'value', '')}"
        if param and instr.op == "store":
            # Held back until the vector is done, so that a lane that fails has changed nothing.
            self.written[param, getattr(index, "value")] = name  # noqa: B009
            self.put(f"{name}.new", vector, self.ref(instr.args[2]), mask)
            return self.put(
                f"{name}.set", self.truths, self.logic("or", self.get(f"{name}.set", self.truths), mask)
            )  # type: ignore[func-returns-value]
        if param:
            places = self.elements(param, getattr(index, "value"))  # noqa: B009
        else:
            indices = self.ref(index)
            if array not in self.tables:
                row = self.temporary(f"mul {self.type(I64)} {indices}, splat (i64 {self.width})")
                indices = self.temporary(f"add {self.type(I64)} {row}, %lanes.number")
            places = self.places(element, self.ref(array), indices)
        if instr.op == "store":
            return self.scatter((vector, self.ref(instr.args[2])), self.suffix(element), places, mask)  # type: ignore[func-returns-value]
        args = [places, (self.truths, mask), (vector, "zeroinitializer")]
        loaded = self.intrinsic(vector, f"masked.gather.{self.suffix(element)}.v{self.width}p0", args)
        if not (param and param.written):
            return loaded
        is_new, new = self.get(f"{name}.set", self.truths), self.get(f"{name}.new", vector)
        return f"select {self.truths} {is_new}, {vector} {new}, {vector} {self.temporary(loaded)}"

    def whole_or_part(self, name: str, whole: Iterable[str], part: Iterable[str]) -> None:
        self.lines.append(f"  br i1 %lanes.full, label %{name}.whole, label %{name}.part, !prof !0")
        for label, lines in ((f"{name}.whole", whole), (f"{name}.part", part)):
            self.lines.append(f"{label}:")
            for line in lines:
                self.lines.append(f"  {line}")
            self.lines.append(f"  br label %{name}.done")
        self.lines.append(f"{name}.done:")

    def fetch(self, uniform: frozenset[str]) -> None:
        """Lanes past the last point repeat a real one, so that they need no mask."""
        loads: dict[Param, tuple[str, str]] = {}
        for param in (param for param in self.function.params if not param.rank):
            name, index = f"%{self.names[param.value]}", "0" if param.name in uniform else "%point.i"
            at = self.temporary(f"getelementptr {param.type}, ptr {name}.base, i64 {index}")
            loads[param] = at, self.temporary(f"load {param.type}, ptr {at}")

        def fetched(whole: bool) -> Iterable[str]:
            for param, (at, first) in loads.items():
                vector, text = self.type(param.type), ""
                if param.name not in uniform and whole:
                    text = f"load {vector}, ptr {at}, align 1"
                elif param.name not in uniform:
                    last = self.temporary(f"getelementptr {param.type}, ptr {at}, i64 %lanes.last")
                    filler = self.spread(param.type, self.temporary(f"load {param.type}, ptr {last}"))
                    args = [("ptr", at), (self.truths, "%lanes.real"), (vector, filler)]
                    text = self.intrinsic(vector, f"masked.load.{self.suffix(param.type)}.p0", args)
                value = self.temporary(text) if text else self.spread(param.type, first)
                yield f"store {vector} {value}, {self.variable(f'{self.names[param.value]}.given', vector)}"

        self.whole_or_part("fetch", fetched(True), fetched(False))
        for param in loads:
            name = self.names[param.value]
            self.lines.append(f"  %{name} = load {self.type(param.type)}, ptr %{name}.given")

    def deliver(self, results: Mapping[int, Operand]) -> None:
        values = {position: (operand.type, self.ref(operand)) for position, operand in results.items()}

        def stored(whole: bool) -> Iterable[str]:
            for position, (type_, value) in values.items():
                at = self.temporary(f"getelementptr {type_}, ptr %result.{position}, i64 %point.i")
                args = [(self.type(type_), value), ("ptr", at), (self.truths, "%lanes.real")]
                masked = self.intrinsic("void", f"masked.store.{self.suffix(type_)}.p0", args)
                yield f"store {self.type(type_)} {value}, ptr {at}, align 1" if whole else masked

        self.whole_or_part("deliver", stored(True), stored(False))


def simd_module(function: Function, uniform: frozenset[str], vector_bits: int) -> str:
    """Like `loop_module`'s `run`, with the address of that `run` as one more argument.

    If the address is 0 and a lane needs it, this returns the complement of the point to resume at.
    """
    out = _Lanes(function, vector_bits)
    function, width, whole, truths = out.function, out.width, out.type(I64), out.truths
    out.lines += [
        "  %lanes.left = sub i64 %point.stop, %point.i",
        "  %lanes.last = sub i64 %lanes.left, 1",
        f"  %lanes.full = icmp uge i64 %lanes.left, {width}",
        f"  %lanes.number = add {whole} zeroinitializer, <{', '.join(f'i64 {i}' for i in range(width))}>",
    ]
    last, first = out.spread(I64, "%lanes.last"), out.spread(I64, "%point.i")
    out.lines.append(f"  %lanes.real = icmp ule {whole} %lanes.number, {last}")
    offsets = out.temporary(f"select {truths} %lanes.real, {whole} %lanes.number, {whole} {last}")
    out.lines.append(f"  %lanes.point = add {whole} {first}, {offsets}")
    out.fetch(uniform)
    out.region([block.label for block in function.blocks])
    out.deliver(dict(enumerate(function.blocks[-1].instrs[-1].args)))
    failed = out.get("lanes.failed", truths)
    some = out.any_lane(failed)
    out.lines += [f"  br i1 {some}, label %lanes.unready, label %lanes.commit, !prof !1", "lanes.unready:"]
    out.lines.append("  %lanes.alone = icmp eq ptr %scalar.run, null")
    out.lines += ["  br i1 %lanes.alone, label %lanes.resume, label %lanes.commit", "lanes.commit:"]
    for (param, index), name in out.written.items():
        vector, mask = out.type(param.type), out.sound(out.get(f"{name}.set", truths))
        out.scatter(
            (vector, out.get(f"{name}.new", vector)), out.suffix(param.type), out.elements(param, index), mask
        )
    params = run_parameters(out)
    passed = params.replace(" noalias", "").split(", ", 2)[2]
    word = f"i{width}"
    out.globals[f"declare {word} @llvm.cttz.{word}({word}, i1)"] = None
    out.lines.append(f"""  br i1 {some}, label %rerun.first, label %point.tail, !prof !1
lanes.resume:
  %resume.at = xor i64 %point.i, -1
  ret i64 %resume.at
rerun.first:
  %rerun.all = bitcast {truths} {failed} to {word}
  br label %rerun.head
rerun.head:
  %rerun.lanes = phi {word} [ %rerun.all, %rerun.first ], [ %rerun.rest, %rerun.next ]
  %rerun.lane = call {word} @llvm.cttz.{word}({word} %rerun.lanes, i1 true)
  %rerun.wide = {"zext" if width < 64 else "bitcast"} {word} %rerun.lane to i64
  %rerun.start = add i64 %point.i, %rerun.wide
  %rerun.stop = add i64 %rerun.start, 1
  %rerun.real = icmp ult i64 %rerun.start, %point.stop
  br i1 %rerun.real, label %rerun.call, label %point.tail
rerun.call:
  %rerun.status = call i64 %scalar.run(i64 %rerun.start, i64 %rerun.stop, {passed}) cold
  %rerun.fine = icmp eq i64 %rerun.status, 0
  br i1 %rerun.fine, label %rerun.next, label %rerun.stopped
rerun.stopped:
  ret i64 %rerun.status
rerun.next:
  %rerun.less = sub {word} %rerun.lanes, 1
  %rerun.rest = and {word} %rerun.lanes, %rerun.less
  %rerun.more = icmp ne {word} %rerun.rest, 0
  br i1 %rerun.more, label %rerun.head, label %point.tail
point.tail:
  %point.next = add nuw nsw i64 %point.i, {width}
  %point.more = icmp ult i64 %point.next, %point.stop
  br i1 %point.more, label %point.head, label %point.done, !llvm.loop !2
point.done:
  ret i64 0""")
    opening = [f"  %{name} = alloca {type_}" for name, type_ in out.variables.items()]
    opening += ["  br label %point.head", "point.head:"]
    opening.append("  %point.i = phi i64 [ %point.start, %entry.0 ], [ %point.next, %point.tail ]")
    opening += [f"  store {type_} zeroinitializer, ptr %{name}" for name, type_ in out.variables.items()]
    head = f'define i64 @run({params}, ptr %scalar.run) nounwind "min-legal-vector-width"="{vector_bits}" {{'
    weights = (
        f'!{i} = !{{!"branch_weights", i32 {a}, i32 {b}}}\n' for i, (a, b) in enumerate([(999, 1), (1, 999)])
    )
    return (
        out.module(head, opening)
        + "".join(weights)
        + '!2 = distinct !{!2, !3}\n!3 = !{!"llvm.loop.unroll.disable"}\n'
    )
