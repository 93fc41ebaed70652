"""Writes a function: a label for each block, a goto for each branch, and a variable for each phi."""

from dataclasses import replace

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.packages.translation import calls
from poseidon_lab.packages.translation.branch_odds import BranchOdds
from poseidon_lab.packages.translation.frame import Frame, leaf_types, variable_of
from poseidon_lab.packages.translation.instructions import evaluate, translate_instruction
from poseidon_lab.packages.translation.ordering import with_late_masks
from poseidon_lab.packages.translation.prelude import bare, declared, identifiers
from poseidon_lab.packages.translation.reading import Function, Instruction, lane_count, refusal
from poseidon_lab.packages.translation.registers import Value
from poseidon_lab.packages.translation.symbols import Names, Symbols, without_marks

_INDENT = "    "
_ODDS = """\
#define ODDS(condition, probability) __builtin_expect_with_probability(condition, 1, probability)"""
# gcc aligns the stack for the vectors that it spills, but clang does so only if a variable asks for it.
_ALIGN_STACK = """\
#ifdef __clang__
#define ALIGN_STACK char aligner __attribute__((aligned(64))); __asm__ volatile("" : "=m"(aligner))
#else
#define ALIGN_STACK
#endif"""


class FunctionWriter:
    def __init__(self, function: Function, symbols: Symbols) -> None:
        self._function = function
        self._frame = Frame(function, symbols, evaluate)
        self._odds = BranchOdds(function)
        names = Names("at_")
        self._labels = {label: names.fresh(without_marks(label)) for label in function.blocks}
        self._next_block = dict(zip(function.blocks, list(function.blocks)[1:]))
        self._phis = {
            label: [each for each in block if each.opcode == "phi"]
            for label, block in function.blocks.items()
        }
        definition = function.definition
        parameters = [each for parameter in definition.params for each in self._receive(parameter)]
        self._result_type = calls.result_type(symbols, definition.result_type)
        name = symbols.name(definition.symbol)
        self.signature = declared(self._result_type, f"{name}({', '.join(parameters) or 'void'})")

    def _receive(self, parameter: TypedValue) -> list[str]:
        """Return the declarations of the C parameters for one of LLVM's, and record its value."""
        frame = self._frame
        types = calls.passed_types(frame.prelude, parameter.type)
        names = [frame.fresh(parameter.value) for _ in types]
        frame.values[parameter.value] = calls.received(frame.prelude, parameter.type, names)
        qualifier = "restrict " if "noalias" in parameter.attributes else ""
        return [declared(type_, qualifier + name) for type_, name in zip(types, names)]

    def body(self) -> str:
        frame = self._frame
        has_vectors = any(each.statement.type.name == "vector" for each in self._function.instructions())
        if has_vectors and frame.prelude.is_x86:
            frame.write(f"{frame.prelude.macro('ALIGN_STACK', _ALIGN_STACK)};")
        for phis in self._phis.values():
            for phi in phis:
                frame.values[phi.result] = self._declare(phi)
        for label, block in self._function.blocks.items():
            frame.write(f"{self._labels[label]}:;", self._labels[label])
            for instruction in with_late_masks(block[len(self._phis[label]) :]):
                try:
                    if instruction is block[-1]:
                        self._leave(label, instruction)
                    else:
                        translate_instruction(frame, instruction)
                except Unsupported as error:
                    raise refusal(error, instruction.text) from None
        return "\n".join(line if line.endswith(":;") else _INDENT + line for line in frame.used_lines())

    def _declare(self, phi: Instruction) -> list[Value]:
        variables = []
        for type_ in leaf_types(phi.statement.type):
            register = self._frame.register(type_, phi.result)
            variables.append(self._frame.declare(phi.result, register, lane_count(type_) // register.lanes))
        return variables

    def _leave(self, label: str, terminator: Instruction) -> None:
        frame = self._frame
        targets = terminator.statement.labels
        operands = terminator.operands
        match terminator.opcode:
            case "ret":
                parts = [bare(part) for operand in operands for part in calls.passed(frame, operand)]
                if len(parts) > 1:
                    parts = [f"({self._result_type}){{{', '.join(parts)}}}"]
                frame.write(f"{' '.join(['return', *parts])};")
            case "unreachable":
                frame.write("__builtin_unreachable();")
            case "br" if operands:
                self._branch(label, frame.text(operands[0]), *targets)
            case "br":
                self._go(label, targets[0])
            case "switch":
                subject, *cases = map(frame.text, operands)
                frame.write(
                    f"switch ((u{max(32, frame.value(operands[0]).register.stored_bits)}){subject}) {{"
                )
                for case, target in zip(cases, targets[1:]):
                    self._go_if(f"case {case}:", label, target)
                frame.write("}")
                self._go(label, targets[0])
            case opcode:
                raise Unsupported(f"the instruction {opcode} is not supported")

    def _branch(self, label: str, condition: str, if_true: str, if_false: str) -> None:
        odds = self._odds.of_first_target(label)
        if if_true == self._next_block.get(label):
            condition = f"!{condition}"
            odds = 1 - odds
            if_true, if_false = if_false, if_true
        macro = self._frame.prelude.macro("ODDS", _ODDS)
        self._go_if(f"if ({macro}({condition}, {odds:.4g}))", label, if_true)
        self._go(label, if_false)

    def _go_if(self, head: str, source: str, target: str) -> None:
        """Write a jump that only the `head` of an if statement or of a case leads to."""
        frame = self._frame
        jump = f"goto {self._labels[target]};"
        if not self._phis[target]:
            frame.write(f"{head} {jump}")
            return
        frame.write(f"{head} {{")
        first = len(frame.lines)
        self._set_phis(source, target)
        frame.write(jump)
        frame.lines[first:] = [replace(line, text=_INDENT + line.text) for line in frame.lines[first:]]
        frame.write("}")

    def _go(self, source: str, target: str) -> None:
        self._set_phis(source, target)
        if target != self._next_block.get(source):
            self._frame.write(f"goto {self._labels[target]};")

    def _set_phis(self, source: str, target: str) -> None:
        """Give the phis of a block their operands from one edge, as if all at once."""
        frame = self._frame
        copies = []
        overwritten: set[str] = set()
        for phi in self._phis[target]:
            operand = phi.operands[phi.statement.labels.index(source)]
            for variable, value in zip(frame.values[phi.result], frame.leaves(operand), strict=True):
                if value == variable:
                    continue
                overwritten.add(variable_of(variable))
                if overwritten.intersection(identifiers(" ".join(value.parts))):
                    saved = frame.declare(f"{phi.result}.next", value.register, len(value.parts))
                    frame.assign(saved, value)
                    value = saved
                copies.append((variable, value))
        for variable, value in copies:
            frame.assign(variable, value)
