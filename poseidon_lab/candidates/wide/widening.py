"""The pass that gives the values of a slice their twins. `slices` explains the terms.

A twin is a list of operands, its channels: the words of a wide twin or the one float of a narrow twin, and then the
error bound if it carries one. A phi, a select, a load or a store is copied once for each channel.

A result takes its twin only where that is finite, and otherwise the value as written. So the pass adds no failure, and
needs no guard, even in a kernel that cannot be run twice.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from poseidon_lab.candidates.wide import operations
from poseidon_lab.candidates.wide.decisions import Decision
from poseidon_lab.candidates.wide.numbers import Wide, Width
from poseidon_lab.candidates.wide.slices import Slice, is_inexact_constant
from poseidon_lab.candidates.wide.ties import Lattices
from poseidon_lab.candidates.wide.words import Formulas, rounded, words_of
from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    STRICT,
    Alloca,
    Cast,
    Comparison,
    Instr,
    Load,
    Phi,
    Return,
    Select,
    Store,
    Terminator,
    Tick,
)
from poseidon_lab.ir.operators import ROUNDINGS
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value

# The words of a named value are named with these.
_WORD_SUFFIXES = ("_hi", "_lo", "_lo2", "_lo3")


def widened(function: Function, slice_: Slice, width: Width) -> Function:
    return passes.simplify(Twinning(function, slice_, width).run())


class Twinning(Rewriter):
    def __init__(self, function: Function, slice_: Slice, width: Width) -> None:
        super().__init__(function)
        self.slice = slice_
        self.width = width
        if width.words > 1:
            # The error-free transformations are wrong as soon as anything fuses or reorders them.
            self.builder.flags = frozenset([STRICT])
        # The twin of each value, without its bound. That of an array is a list of pointers, with that of the bounds.
        self.twins: dict[Operand, list[Operand]] = {}
        self._bounds: dict[Operand, Operand] = {}
        self._buffers: dict[Operand, Param] = {buffer.value: buffer for buffer in function.buffers}
        # A buffer holds the rounded twins, so one that is read back has a local array for its values as written.
        self._as_written: dict[Operand, Operand] = {}
        # Nothing can stand in front of a phi, so its twin's operands are made at the end of the blocks that they come
        # from. For each such block, this has the operand, the phi, and the values that are reserved for the channels.
        self._on_edges: dict[int, list[tuple[Operand, Value, list[Value]]]] = defaultdict(list)
        self._twin_phis = {
            phi.value: self._reserve_phis(phi)
            for block in function.blocks
            for phi in block.phis
            if phi.value in slice_.twinned
        }
        self._labels = {id(block.terminator): block.label for block in function.blocks}

    def visit(self, instr: Instr) -> None:
        if instr is self.function.entry_block.instrs[0]:
            self._copy_buffers()
        if isinstance(instr, Terminator):
            self._emit_terminator(instr)
        elif isinstance(instr, Store):
            self._emit_store(instr)
        elif instr.result in self.slice.followed and not instr.value.type.is_float:
            self._emit_followed_decision(instr)
        else:
            self.builder.append(instr.with_args(self._as_written.get(arg, arg) for arg in instr.args))
            if instr.result in self.slice.twinned:
                self.emit_twin(instr)
                self._name_twin(instr.value)

    # Operands

    def words(self, operand: Operand) -> list[Operand]:
        """Return the words of the operand's most accurate version."""
        if operand in self.slice.wide:
            return self.twins[operand]
        return words_of(self.builder, self.narrow(operand), self.width)

    def narrow(self, operand: Operand) -> Operand:
        """Return the operand's most accurate version in its own format."""
        if operand in self.slice.wide:
            return rounded(self.builder, self.twins[operand], operand.type)
        return self.twins.get(operand, [operand])[0]

    def _bound(self, operand: Operand) -> Operand | None:
        """Return the error bound of an operand of a value that has one, or None if the operand is exact."""
        if isinstance(operand, Const) and is_inexact_constant(operand):
            carrier = self.width.carrier
            bound = max(abs(operand.value) * 2.0**-self.width.bits, carrier.format.smallest_normal)
            return Const(round_to(bound, carrier), carrier)
        return self._bounds.get(operand)

    def _result(self, operand: Operand) -> Operand:
        """Return what is returned or stored for the operand: its twin if that is finite, and else itself."""
        if operand not in self.slice.twinned or not operand.type.is_float:
            return operand
        emit = self.builder.operation
        twin = self.narrow(operand)
        is_finite = emit("lt", emit("fabs", twin), Const(math.inf, operand.type))
        return emit("select", is_finite, twin, operand)

    # Channels

    def _channel_types(self, holder: Value, own_type: Type) -> list[Type]:
        if holder not in self.slice.wide:
            return [own_type]
        return [self.width.carrier] * (self.width.words + (holder in self.slice.bounded))

    def _channels(self, operand: Operand, holder: Operand) -> list[Operand]:
        """Return the operand in the channels of `holder`, which is a phi, a select or an array that takes it."""
        if holder not in self.slice.wide:
            return [self.narrow(operand)]
        channels = self.padded(self.words(operand))
        if holder in self.slice.bounded:
            channels.append(self._bound(operand) or Const(0.0, self.width.carrier))
        return channels

    def padded(self, words: Sequence[Operand]) -> list[Operand]:
        return [*words, *[Const(0.0, self.width.carrier)] * (self.width.words - len(words))]

    def _set_channels(self, value: Value, channels: Sequence[Operand]) -> None:
        self.twins[value] = list(channels[: self.width.words])
        if value in self.slice.bounded:
            self._bounds[value] = channels[-1]

    def _name_twin(self, value: Value) -> None:
        if name := self.function.names.get(value.id):
            is_split = value in self.slice.wide and self.width.words > 1
            for word, suffix in zip(self.twins[value], _WORD_SUFFIXES if is_split else ["_accurate"]):
                self.builder.name(word, name + suffix)

    # Control flow and memory

    def _reserve_phis(self, phi: Phi) -> list[Phi]:
        """Make the phi's copies, and note which of their operands each predecessor must define."""
        types = self._channel_types(phi.value, phi.value.type)
        incoming = [[self.builder.value(type_) for type_ in types] for _ in phi.args]
        for source, operand, reserved in zip(phi.sources, phi.args, incoming):
            self._on_edges[source].append((operand, phi.value, reserved))
        return [
            replace(phi, args=args, result=self.builder.value(type_))
            for args, type_ in zip(zip(*incoming), types)
        ]

    def _emit_terminator(self, instr: Instr) -> None:
        for operand, phi, reserved in self._on_edges[self._labels[id(instr)]]:
            self.replacements.update(zip(reserved, self._channels(operand, phi)))
        if isinstance(instr, Return):
            instr = instr.with_args([self._result(operand) for operand in instr.args])
        self.builder.append(instr)

    def _copy_buffers(self) -> None:
        """Emit local arrays for each buffer that has a twin, and a loop that fills them with its elements."""
        builder = self.builder
        for pointer, buffer in self._buffers.items():
            if pointer not in self.slice.twinned:
                continue
            length, *other_extents = buffer.shape
            for extent in other_extents:
                length = builder.operation("imul", length, extent)
            types = [buffer.type, *self._channel_types(buffer.value, buffer.type)]
            arrays: list[Operand] = [builder.alloca(type_, length, zeroed=False) for type_ in types]
            self._as_written[pointer], *self.twins[pointer] = arrays
            builder.name(arrays[0], f"{buffer.name}_as_written")
            self._name_twin(buffer.value)
            before_loop = builder.blocks[builder.current]
            with builder.counting(length) as index:
                element = builder.load(buffer.type, pointer, index)
                for array, channel in zip(arrays, [element, *self._channels(element, pointer)]):
                    builder.store(array, index, channel)
            # The steps that a call may take are those of the kernel's own loops.
            before_loop[:] = [instr for instr in before_loop if not isinstance(instr, Tick)]

    def _emit_store(self, store: Store) -> None:
        builder = self.builder
        pointer = store.pointer
        has_twin = pointer in self.slice.twinned
        if has_twin:
            for array, channel in zip(self.twins[pointer], self._channels(store.stored, pointer)):
                builder.store(array, store.index, channel)
        if pointer in self._as_written:
            builder.store(self._as_written[pointer], store.index, store.stored)
        stored = self._result(store.stored) if pointer in self.slice.outputs else store.stored
        builder.append(store.with_args([pointer, store.index, stored]))

    # Twins

    def emit_twin(self, instr: Instr) -> None:
        builder = self.builder
        value = instr.value
        match instr:
            case Phi():
                for phi in self._twin_phis[value]:
                    builder.append(phi)
                self._set_channels(value, [phi.value for phi in self._twin_phis[value]])
            case Select():
                condition = self.narrow(instr.condition)
                arms = zip(self._channels(instr.if_true, value), self._channels(instr.if_false, value))
                self._set_channels(value, [builder.operation("select", condition, *pair) for pair in arms])
            case Alloca():
                types = self._channel_types(value, instr.element_type)
                self.twins[value] = [
                    builder.alloca(type_, instr.length, zeroed=instr.zeroed) for type_ in types
                ]
            case Load(pointer=Value() as pointer):
                arrays = zip(self._channel_types(pointer, value.type), self.twins[pointer])
                self._set_channels(
                    value, [builder.load(type_, array, instr.index) for type_, array in arrays]
                )
            case Comparison():
                formulas = Formulas(builder, self.width)
                x, y = (formulas.wide(self.words(arg)) for arg in instr.args)
                self.twins[value] = formulas.emit(operations.compare(instr.op, x, y))
            case _ if value not in self.slice.wide:
                self.twins[value] = [self.emit_narrow(instr)]
            case Cast():
                # Over the reals a cast changes nothing.
                self.twins[value] = self.words(instr.operand)
                if bound := self._bound(instr.operand):
                    self._bounds[value] = bound
            case _:
                self._emit_wide_operation(instr)

    def emit_narrow(self, instr: Instr) -> Operand:
        """Emit the instruction as it is, on its operands' twins. A decision among them keeps its jumps as written."""
        if instr.op in ("fmod", "remainder"):
            return instr.value
        args = [self.narrow(arg) for arg in instr.args]
        if instr.op == "copysign":
            args[1] = instr.args[1]
        result = self.builder.value(instr.value.type)
        self.builder.append(replace(instr, args=tuple(args), result=result))
        return result

    def _emit_wide_operation(self, instr: Instr) -> None:
        formulas = Formulas(self.builder, self.width)
        if instr.op in ROUNDINGS or instr.op == "copysign":
            as_written = [
                formulas.wide(words_of(self.builder, each, self.width)) for each in (instr.value, *instr.args)
            ]
            follows = instr.value in self.slice.followed
            wide, bound = self._decision(instr, formulas).piecewise(as_written, follows=follows)
        else:
            operands, bounds = self._operands(instr, formulas)
            result = operations.operate(instr.op, operands)
            wide = result.value
            bound = operations.error_bound(instr.op, operands, bounds, result)
        if instr.value in self.slice.bounded:
            *self.twins[instr.value], self._bounds[instr.value] = formulas.emit(*wide.words, bound)
        else:
            self.twins[instr.value] = formulas.emit(*wide.words)

    def _operands(self, instr: Instr, formulas: Formulas) -> tuple[tuple[Wide, ...], list[Expr | None]]:
        """Return the instruction's operands as wide numbers, and their error bounds."""
        operands = tuple(formulas.wide(self.words(arg)) for arg in instr.args)
        bounds = [self._bound(arg) for arg in instr.args]
        return operands, [formulas.word(bound) if bound else None for bound in bounds]

    @cached_property
    def _lattices(self) -> Lattices:
        return Lattices(self.function)

    def _decision(self, instr: Instr, formulas: Formulas) -> Decision:
        def size_of(value: Value) -> Expr:
            return call("fabs", formulas.word(self.builder.cast(value, self.width.carrier)))

        operands, bounds = self._operands(instr, formulas)
        lattice = self._lattices.of_decision(instr) if instr.value in self.slice.followed else None
        gap = lattice.gap(size_of) if lattice else None
        return Decision(instr.op, operands, [bound or num(0) for bound in bounds], gap)

    def _emit_followed_decision(self, instr: Instr) -> None:
        """Emit a comparison or a conversion to an integer that takes the twins' outcome where that is certain."""
        builder = self.builder
        as_written = builder.value(instr.value.type)
        builder.append(replace(instr, result=as_written))
        formulas = Formulas(builder, self.width)
        decision = self._decision(instr, formulas)
        is_certain, outcome = formulas.emit(
            *(decision.truncation() if instr.op == "cast" else decision.comparison())
        )
        outcome = builder.cast(outcome, instr.value.type)
        builder.append(Select((is_certain, outcome, as_written), instr.value, location=instr.location))
