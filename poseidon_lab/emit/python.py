"""Python source. NumPy's scalars give IEEE 754 arithmetic, where Python's floats would raise."""

import itertools
import math
from typing import ClassVar

from poseidon_lab.emit.infix import ATOM, OR, TERNARY, InfixPrinter, Text, at_least, decimal
from poseidon_lab.emit.structure import Assign, Return
from poseidon_lab.ir import libm, passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import WRAPS, Const, Function, Instr, Param
from poseidon_lab.ir.instructions import Alloca, Table
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import Type

_LIBM_HELPER = '''def libm(name, real, arity):
    """The C library's routine. Those of math raise on overflow, and NumPy's round differently."""
    if sys.platform == "win32":
        library = ctypes.CDLL("ucrtbase")
        name = "_hypotf" if name == "hypotf" else name
    else:
        library = ctypes.CDLL(ctypes.util.find_library("m"))
    c_real = np.ctypeslib.as_ctypes_type(real)
    routine = ctypes.CFUNCTYPE(c_real, *[c_real] * arity)((name, library))
    return lambda *operands: real(routine(*operands))
'''
# Unlike Python's operators, these wrap around even where both operands are Python's integers.
_WRAPPING = {"iadd": "add", "isub": "subtract", "imul": "multiply"}


def _numpy(type_: Type) -> str:
    return f"np.{type_.dtype}"


class _Printer(InfixPrinter):
    WORDS: ClassVar = {"and": "and", "or": "or", "not": "not ", "true": "True"}

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.routines: dict[str, str] = {}

    def constant(self, constant: Const, beside_variable: bool) -> Text:
        text = decimal(constant)
        if not constant.type.is_float:
            return text
        if not math.isfinite(constant.value):
            text = text[0].replace("inf", "np.inf").replace("nan", "np.nan"), text[1]
        return text if beside_variable else (f"{_numpy(constant.type)}({text[0]})", ATOM)

    def special(self, instr: Instr) -> Text | None:
        type_ = instr.value.type
        if instr.op == "cast":
            return f"{_numpy(type_)}({self.listed(instr.args)})", ATOM
        if instr.op == "select":
            condition, yes, no = (self.operand(arg) for arg in instr.args)
            return f"{at_least(yes, OR)} if {at_least(condition, OR)} else {no[0]}", TERNARY
        if WRAPS in instr.flags:
            return f"np.{_WRAPPING[instr.op]}({self.listed(instr.args)}, dtype=np.int64)", ATOM
        row = OPERATORS.get(instr.op)
        if row is None or row.symbol:
            return None
        if row.llvm and row.numpy:
            return f"np.{row.numpy}({self.listed(instr.args)})", ATOM
        name = libm.symbol(row.name, type_)
        self.routines[name] = f'{name} = libm("{name}", {_numpy(type_)}, {row.arity})'
        return f"{name}({self.listed(instr.args, beside_variable=True)})", ATOM

    def simple(self, statement: Assign | Return | Instr, depth: int) -> list[str]:
        if isinstance(statement, Assign):
            return [f"{statement.name} = {self.source(statement)}"]
        if isinstance(statement, Return):
            return [f"return {self.listed(statement.values)}".rstrip()]
        if statement.op == "store":
            return [f"{self.element(statement)} = {self.operand(statement.args[2], True)[0]}"]
        assert isinstance(statement, Alloca | Table)
        name, type_ = self.variables.names[statement.value], statement.element_type
        if isinstance(statement, Alloca):
            return [f"{name} = np.zeros({statement.count}, {_numpy(type_)})"]
        values = self.listed([Const(value, type_) for value in statement.values], beside_variable=True)
        return [f"{name} = np.array([{values}], {_numpy(type_)})"]

    def opening(self, keyword: str, condition: str | None) -> str:
        return f"{keyword} {condition}:" if condition else f"{keyword}:"

    def entry(self, param: Param) -> list[str]:
        name = self.variables.names[param.value]
        if not param.rank:
            return [f"{name} = {_numpy(param.type)}({name})"]
        extents = "".join(f"{self.variables.names[extent]}, " for extent in param.shape)
        lines = [f"({extents.removesuffix(', ' if param.rank > 1 else ' ')}) = np.shape({name})"]
        if not param.written:
            return [*lines, f"{name} = np.asarray({name}, {_numpy(param.type)}).ravel()"]
        return lines + [f"{name} = {name}.flat"] * (param.rank > 1)


def python_source(function: Function, header: str) -> str:
    """One point's function, with the kernel's own arguments. It fills buffers in place."""
    printer = _Printer(passes.without_checks(spelled_out(emulated(function))))
    body = [f"    {line}" for param in function.params for line in printer.entry(param)]
    body += printer.lines(printer.statements)
    lines = [f"# {header}"]
    if printer.routines:
        lines += ["import ctypes.util", "import sys", ""]
    lines += ["import numpy as np", "", ""]
    if printer.routines:
        lines += [_LIBM_HELPER, "", *printer.routines.values(), "", ""]
    optional = set(itertools.takewhile(lambda param: param.default is not None, reversed(function.params)))
    params = ", ".join(
        printer.variables.names[p.value] + f"={p.default!r}".replace("inf", "np.inf") * (p in optional)
        for p in function.params
    )
    return "\n".join([*lines, '@np.errstate(all="ignore")', f"def {printer.name}({params}):", *body, ""])
