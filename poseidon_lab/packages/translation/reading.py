"""Reads the functions of an optimized module, with their blocks in an order in which C can declare each value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.llvm.llvm_types import LLVMType, scalar_type, struct_type
from poseidon_lab.frontends.llvm.module import Definition, Module
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Parser, Statement, TypedValue

POINTER = scalar_type("ptr")
TRUTH = scalar_type("i1")
VOID = scalar_type("void")
_COLD_GROUP = re.compile(r"^attributes (#\d+) = {.* cold ", re.MULTILINE)
_BRANCH_WEIGHTS = re.compile(r'^(!\d+) = !{!"branch_weights",.* i32 (-?\d+), i32 (-?\d+)}', re.MULTILINE)


class Untranslatable(LabError):
    """The compiled code holds something that has no translation into C."""


class OptimizedModule(Module):
    """Also knows the hints about how often code runs."""

    def __init__(self, text: str) -> None:
        super().__init__(text, "the compiled code")
        self._cold_groups = set(_COLD_GROUP.findall(text))
        self._weights = {node: weights for node, *weights in _BRANCH_WEIGHTS.findall(text)}

    def is_cold_call(self, instruction: str) -> bool:
        return bool(self._cold_groups.intersection(re.findall(r"#\d+", instruction)))

    def branch_weights(self, branch: str) -> list[int]:
        """Return how often a conditional branch goes to each target, in proportion, or nothing if it does not say."""
        node = re.search(r"!prof (!\d+)", branch)
        return [int(weight) % 2**32 for weight in self._weights.get(node[1], [])] if node else []


class CodeParser(Parser):
    """Also reads what only the lab's own code has: calls through pointers, and atomic instructions.

    The first operand of a call without a `callee` is the address that it calls.
    """

    def _call(self) -> Statement:
        result_type = self.type()
        if self._parenthesized():
            raise Unsupported("a function with a variable number of arguments is not supported")
        if self._next == "asm":
            raise Unsupported("inline assembly is not supported")
        callee = self._value(POINTER)
        self._accept("(")
        arguments = tuple(self.typed_values(")"))
        if isinstance(callee, str) and callee.startswith("@"):
            return Statement("call", result_type, arguments, callee=callee)
        return Statement("call", result_type, (TypedValue(POINTER, callee), *arguments))

    def _operands_of(self, opcode: str) -> Statement:
        if opcode == "cmpxchg":
            operands = (self.typed_value(), *self._further_operands())
            return Statement(opcode, struct_type([operands[1].type, TRUTH], packed=False), operands)
        if opcode == "fence":
            return Statement(opcode, VOID, ())
        return super()._operands_of(opcode)


@dataclass(frozen=True, eq=False)
class Instruction:
    # This is the name that it defines, with its %, or else empty.
    result: str
    statement: Statement
    text: str

    @property
    def operands(self) -> tuple[TypedValue, ...]:
        return self.statement.operands

    @property
    def opcode(self) -> str:
        return self.statement.opcode


class Function:
    """A function's instructions. Its blocks are in reverse postorder, so only a phi comes before an operand of its."""

    def __init__(self, definition: Definition, module: OptimizedModule) -> None:
        self.definition = definition
        self.module = module
        self.successors = {label: definition.successors(label) for label in definition.blocks}
        self.blocks: dict[str, list[Instruction]] = {}
        for label in self._reverse_postorder():
            self.blocks[label] = [
                Instruction(line.result or "", _parsed(line.text, module), line.text)
                for line in definition.blocks[label]
            ]

    def _reverse_postorder(self) -> list[str]:
        """Order the blocks that can be reached, as nearly as LLVM has them as may be."""
        position = {label: index for index, label in enumerate(self.successors)}
        entry = next(iter(position))
        seen = {entry}
        path = [entry]
        finished = []
        while path:
            unseen = [label for label in self.successors[path[-1]] if label not in seen]
            if unseen:
                path.append(max(unseen, key=position.__getitem__))
                seen.add(path[-1])
            else:
                finished.append(path.pop())
        return finished[::-1]

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks.values():
            yield from block

    def definition_of(self, operand: TypedValue) -> Instruction | None:
        """Return the instruction that computes an operand, or None for a constant, a parameter or a global."""
        return self._definitions.get(operand.value) if isinstance(operand.value, str) else None

    def source_of(self, operand: TypedValue) -> Statement | None:
        definition = self.definition_of(operand)
        return definition.statement if definition else None

    @cached_property
    def _definitions(self) -> dict[str, Instruction]:
        return {instruction.result: instruction for instruction in self.instructions()}

    @cached_property
    def block_of(self) -> dict[Instruction, str]:
        return {instruction: label for label, block in self.blocks.items() for instruction in block}

    @cached_property
    def users(self) -> dict[str, list[Instruction]]:
        """The instructions that use each value that is used."""
        users: dict[str, list[Instruction]] = {}
        for instruction in self.instructions():
            for operand in instruction.operands:
                if isinstance(operand.value, str):
                    users.setdefault(operand.value, []).append(instruction)
        return users


def _parsed(text: str, module: OptimizedModule) -> Statement:
    try:
        return CodeParser(text, module.structs).statement()
    except Unsupported as error:
        raise refusal(error, text) from None


def refusal(error: Unsupported, text: str) -> Untranslatable:
    return Untranslatable(f"The compiled code cannot be written as C: {error}.\n    {text[:300]}")


def is_mask(type_: LLVMType) -> bool:
    return type_.name == "vector" and type_.element.is_truth_value


def lane_count(type_: LLVMType) -> int:
    return type_.count if type_.name == "vector" else 1


def constant_lanes(operand: TypedValue) -> list[Any] | None:
    """Return the number in each lane of a constant, with 0 for poison, or None if the operand is not all numbers."""
    if operand.value is None:
        return [0] * lane_count(operand.type)
    values = [lane.value for lane in operand.value] if isinstance(operand.value, list) else [operand.value]
    if not all(value is None or isinstance(value, int | float) for value in values):
        return None
    return [0 if value is None else value for value in values]


def is_zero(operand: TypedValue) -> bool:
    """Tell whether all the bits of an operand are known to be clear, which those of -0.0 are not."""
    lanes = constant_lanes(operand)
    return lanes is not None and all(str(lane) in ("0", "0.0") for lane in lanes)


def is_all_true(operand: TypedValue) -> bool:
    lanes = constant_lanes(operand)
    return lanes is not None and all(lanes)
