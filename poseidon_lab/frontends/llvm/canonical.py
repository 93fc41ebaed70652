"""Upstream's canonical form, made by LLVM's own passes and by Poseidon's peepholes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.frontends.llvm.module import DEFINITION, NAME
from poseidon_lab.frontends.llvm.versions import refuse_newer_bitcode, version_advice

# These change no computed bit, so the body as written has them too.
PREPARING = ("lower_invoke", "sroa", "sroa", "simplify_cfg")
# Upstream also runs EarlyCSE and GVN, which llvmlite lacks. The lab shares equal values in its own IR.
_COMBINING = ("instruction_combine", "loop_simplify")
_OPERATION = re.compile(rf"  (%{NAME}) = (\w+) ((?:\w+ )*?)(double|float) ([^,]+), ([^,]+)(, !.*)?")
_SELECT = re.compile(
    rf"  (%{NAME}) = select ((?:\w+ )*?)i1 ([^,]+), (double|float) ([^,]+), \w+ ([^,]+)(, !.*)?"
)
_ZERO = "0.000000e+00"
PASSES_NAN_MARK = "!passes.nan"


def transformed(source: str | bytes, origin: str, passes: Sequence[str], only: str | None = None) -> str:
    """Text or bitcode, verified and printed again after `passes` have run on one function or on all."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    machine = llvm.Target.from_default_triple().create_target_machine()
    with llvm.create_context() as context:
        try:
            if isinstance(source, bytes):
                refuse_newer_bitcode(source, origin)
                with llvm.parse_bitcode(source, context) as module:
                    source = str(module)
            # The passes run for this machine, which may know nothing of the module's processor.
            source = re.sub(r"(?m)^(attributes .*) optnone\b", r"\1", source)
            module = llvm.parse_assembly(
                re.sub(r'"(target-cpu|target-features|tune-cpu)"=', r'"their-\1"=', source), context
            )
            module.verify()
        except RuntimeError as error:
            detail = str(error).replace("<string>:", "line ").removeprefix("LLVM IR parsing error").strip()
            advice = version_advice(source) if isinstance(source, str) else ""
            raise LabError(f"{origin} is not valid LLVM IR: {excerpt(detail, 2000)}{advice}") from None
        with module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)) as builder:
            for function in module.functions:
                if not function.is_declaration and only in (None, function.name):
                    with llvm.create_new_function_pass_manager() as manager:
                        for name in passes:
                            getattr(manager, f"add_{name}_pass")()
                        manager.run(function, builder)
            return str(module)


def canonical_text(prepared: str, symbol: str, origin: str) -> str:
    def change(found: re.Match[str]) -> str:
        if found[2] != symbol:
            return found[0]
        lines = found[4].split("\n")
        for sweep in (_fuse("fadd"), _fuse("fsub"), _extrema):
            lines = sweep(lines)
        return found[0][: found.start(4) - found.start()] + "\n".join(lines) + "}"

    return transformed(DEFINITION.sub(change, prepared), origin, _COMBINING, symbol.strip('@"'))


def _call(
    name: str, intrinsic: str, flags: str, type_: str, operands: Sequence[str], debug: str | None
) -> str:
    listed, location = ", ".join(f"{type_} {x}" for x in operands), re.search(r", !dbg !\d+", debug or "")
    callee = f"@llvm.{intrinsic}.f{64 if type_ == 'double' else 32}"
    return f"  {name} = call {flags}{type_} {callee}({listed}){location[0] if location else ''}"


def _fuse(opcode: str) -> Callable[[list[str]], list[str]]:
    def sweep(lines: list[str]) -> list[str]:
        mentions = Counter(re.findall(rf"%{NAME}", " ".join(line for line in lines if "#dbg_" not in line)))
        parsed = [_OPERATION.fullmatch(line) for line in lines]
        # Mentioned twice: where it is defined, and by its one user.
        products = {m[1]: [m[5], m[6]] for m in parsed if m and m[2] == "fmul" and mentions[m[1]] == 2}
        result = []
        for number, (line, found) in enumerate(zip(lines, parsed)):
            name, op, flags, type_, a, b, debug = found.groups() if found else [""] * 7
            if op != opcode or not {"contract", "fast"} & set(flags.split()) or not {a, b} & products.keys():
                result.append(line)
                continue
            operands = [*products[a], b] if a in products else [*products[b], a]
            if opcode == "fsub":
                position, negated = 2 if a in products else 0, f"%negated.for.fma.{number}"
                result.append(f"  {negated} = fneg {flags}{type_} {operands[position]}{debug or ''}")
                operands[position] = negated
            result.append(_call(name, "fmuladd", flags, type_, operands, debug))
        return result

    return sweep


def _extrema(lines: list[str]) -> list[str]:
    parsed = (_OPERATION.fullmatch(line) for line in lines)
    tests = {m[1]: (m[3].split()[-1], m[5], m[6]) for m in parsed if m and m[2] == "fcmp"}

    def change(line: str) -> str:
        if not (found := _SELECT.fullmatch(line)):
            return line
        name, flags, condition, type_, yes, no, debug = found.groups()
        test = tests.get(condition)
        if test in (("ogt", yes, no), ("olt", yes, no)):
            intrinsic = "maxnum" if test[0] == "ogt" else "minnum"
        elif test == ("olt", no, yes) and yes == _ZERO:
            intrinsic = "maxnum"
        else:
            return line
        operands = [yes, no] if test[1] == yes else [no, yes]
        # Unlike the intrinsic, the select gives NaN where its second value is NaN.
        mark = f", {PASSES_NAN_MARK} !{{}}" if no.startswith("%") else ""
        return _call(name, intrinsic, flags, type_, operands, debug) + mark

    return [change(line) for line in lines]
