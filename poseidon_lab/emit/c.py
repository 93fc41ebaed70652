"""C source."""

import math
from typing import ClassVar

from poseidon_lab.emit.infix import ATOM, OR, TERNARY, UNARY, InfixPrinter, Text, at_least, decimal
from poseidon_lab.emit.structure import Assign, Return, assignments
from poseidon_lab.ir import libm, naming, passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import WRAPS, Const, Function, Instr
from poseidon_lab.ir.instructions import Alloca, Table
from poseidon_lab.ir.operators import INTEGER_OPS, OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, spelled_out
from poseidon_lab.ir.types import BOOL, F32, F64, HALVES, I64, Type

C_TYPES = {F64: "double", F32: "float", I64: "long long", BOOL: "int"} | dict.fromkeys(
    HALVES, "unsigned short"
)
_HELPERS = {
    "idiv": ("floor_div", "return a / b - (a % b != 0 && (a < 0) != (b < 0));"),
    "imod": ("floor_mod", "return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);"),
}


def _wrapping_helper(op: str) -> tuple[str, str]:
    """The overflow of a signed integer is undefined in C."""
    unsigned = f"(unsigned long long)a {INTEGER_OPS[op]} (unsigned long long)b"
    return f"lab_wrapping_{op[1:]}", f"return (long long)({unsigned});"


class CPrinter(InfixPrinter):
    """One result is returned; several are written through pointers. An array comes with its extents."""

    WORDS: ClassVar = {"and": "&&", "or": "||", "not": "!", "true": "1"}
    END = ";"
    QUALIFIER = ""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.helpers: dict[str, None] = {}
        self.arrays: list[str] = []
        arguments = {self.variables.names[v] for p in function.params for v in (p.value, *p.shape)}
        # A variable that is first assigned inside a block is declared at the top, to outlive the block.
        self.hoisted: dict[str, str] = {}
        self.undeclared: set[str] = set()
        for statement in self.statements:
            for name, type_ in assignments([statement]).items():
                if name in arguments or name in self.hoisted or name in self.undeclared:
                    continue
                if isinstance(statement, Assign):
                    self.undeclared.add(name)
                else:
                    self.hoisted[name] = C_TYPES[type_]
        taken = set(self.variables.names.values())
        self.result_names = [naming.unused(f"result{i}", taken) for i in range(len(function.results))]

    @property
    def pointer(self) -> str:
        """Every access names its one array, so arrays that do not overlap are independent."""
        return "*__restrict__ " if self.function.buffers else "*"

    @property
    def returns_value(self) -> bool:
        return len(self.function.results) == 1

    def constant(self, constant: Const, beside_variable: bool) -> Text:
        if not constant.type.is_float:
            if constant.value == -(2**63):
                # C has no negative literals, and clang and NVRTC read 2**63 as an unsigned one.
                return f"({-(2**63) + 1}LL - 1)", ATOM
            digits = str(int(constant.value))
            return digits + "LL" * (abs(constant.value) >= 2**31), UNARY if constant.value < 0 else ATOM
        text, binding = decimal(constant)
        if math.isfinite(constant.value):
            return text + constant.type.format.libm_suffix, binding
        return "(double)" * (constant.type is F64) + text.upper().replace("INF", "INFINITY"), UNARY

    def special(self, instr: Instr) -> Text | None:
        op, type_ = instr.op, instr.value.type
        if op == "cast":
            return f"({C_TYPES[type_]}){at_least(self.operand(instr.args[0]), UNARY)}", UNARY
        if op == "select":
            condition, yes, no = (self.operand(arg) for arg in instr.args)
            return f"{at_least(condition, OR)} ? {at_least(yes, OR)} : {no[0]}", TERNARY
        if op in _HELPERS or WRAPS in instr.flags:
            name, body = _HELPERS.get(op) or _wrapping_helper(op)
            self.helpers[
                f"static {self.QUALIFIER}long long {name}(long long a, long long b) {{ {body} }}"
            ] = None
            return f"{name}({self.listed(instr.args)})", ATOM
        if op in EXPONENT_OPS:
            return f"{self.exponent_helper(op, type_)}({self.listed(instr.args)})", ATOM
        if op in OPERATORS and not OPERATORS[op].symbol:
            return f"{libm.symbol(op, type_)}({self.listed(instr.args)})", ATOM
        return None

    def exponent_helper(self, op: str, type_: Type) -> str:
        fmt, real, word = type_.format, C_TYPES[type_], "unsigned long long" if type_ is F64 else "unsigned"
        name, shift = {"pow2": "pow2", "logb": "exponent_of"}[op] + fmt.libm_suffix, fmt.precision - 1
        biased = f"{2**shift + fmt.emax}.0{fmt.libm_suffix}"
        body = {
            "pow2": f"{{x + {biased}}}; u.bits <<= {shift}; return u.real;",
            "logb": f"{{x}}; return ({real})(int)(u.bits >> {shift}) - {fmt.emax};",
        }[op]
        union = f"union {{ {real} real; {word} bits; }} u"
        self.helpers[f"static {self.QUALIFIER}{real} {name}({real} x) {{ {union} = {body} }}"] = None
        return name

    def simple(self, statement: Assign | Return | Instr, depth: int) -> list[str]:
        if isinstance(statement, Assign):
            declaration = f"{C_TYPES[statement.type]} " * (statement.name in self.undeclared)
            self.undeclared.discard(statement.name)
            return [f"{declaration}{statement.name} = {self.source(statement)};"]
        if isinstance(statement, Return):
            return self.leave(statement, depth)
        if statement.op == "store":
            return [f"{self.element(statement)} = {self.operand(statement.args[2])[0]};"]
        assert isinstance(statement, Alloca | Table)
        name, type_ = self.variables.names[statement.value], statement.element_type
        if isinstance(statement, Alloca):
            self.arrays.append(f"{C_TYPES[type_]} {name}[{statement.count}];")
            return [f"for (int lab_i = 0; lab_i < {statement.count}; lab_i++) {name}[lab_i] = 0;"]
        values = self.listed([Const(value, type_) for value in statement.values])
        self.arrays.append(f"static const {C_TYPES[type_]} {name}[] = {{{values}}};")
        return []

    def leave(self, statement: Return, depth: int) -> list[str]:
        if self.returns_value:
            return [f"return {self.listed(statement.values)};"]
        stores = [f"*{name} = {self.operand(v)[0]};" for name, v in zip(self.result_names, statement.values)]
        return stores + ["return;"] * (depth > 1)

    def opening(self, keyword: str, condition: str | None) -> str:
        start = {"elif": "} else if", "else": "} else"}.get(keyword, keyword)
        return f"{start} ({condition}) {{" if condition else f"{start} {{"

    def parameters(self) -> list[str]:
        names, params = self.variables.names, []
        for param in self.function.params:
            const = "const " * bool(param.rank and not param.written)
            params.append(
                f"{const}{C_TYPES[param.type]} {self.pointer * bool(param.rank)}{names[param.value]}"
            )
            params += [f"long long {names[extent]}" for extent in param.shape]
        if not self.returns_value:
            params += [f"{C_TYPES[t]} *{name}" for t, name in zip(self.function.results, self.result_names)]
        return params

    def definition(self) -> str:
        body = self.lines(self.statements)
        result = C_TYPES[self.function.results[0]] if self.returns_value else "void"
        by_type = {t: [name for name, own in self.hoisted.items() if own == t] for t in self.hoisted.values()}
        declarations = [*self.arrays, *(f"{t} {', '.join(names)};" for t, names in by_type.items())]
        head = f"{self.QUALIFIER}{result} {self.name}({', '.join(self.parameters()) or 'void'}) {{"
        helpers = [*self.helpers, ""] if self.helpers else []
        return "\n".join([*helpers, head, *(f"    {line}" for line in declarations), *body, "}", ""])


def c_source(function: Function, header: str) -> str:
    note = (
        "// For the measured bits, compile with -ffp-contract=off -fno-builtin-pow and without -ffast-math."
    )
    function = spelled_out(emulated(function), EXPONENT_OPS)
    return (
        f"// {header}\n{note}\n#include <math.h>\n\n{CPrinter(passes.without_checks(function)).definition()}"
    )


def marked_source(function: Function) -> str:
    """The function, and beside it one of the same signature that has Poseidon optimize it."""
    printer = CPrinter(passes.without_checks(function))
    definition, params, name = printer.definition(), printer.parameters(), printer.name
    result = C_TYPES[function.results[0]] if printer.returns_value else "void"
    args = "".join(f", enzyme_const, {param.split()[-1].lstrip('*')}" for param in params)
    # The marker is declared with each argument's own type, since a variadic one would widen a float.
    types = "".join(f", int, {param.removesuffix(param.split()[-1].lstrip('*')).strip()}" for param in params)
    lines = [
        "#include <math.h>",
        "",
        "extern int enzyme_const;",
        f"extern {result} __poseidon_fp_optimize(void *{types});",
        "",
        definition,
        f"{result} {name}_optimized({', '.join(params) or 'void'}) {{",
        f"    {'return ' * printer.returns_value}__poseidon_fp_optimize((void *){name}{args});",
        "}",
    ]
    return "\n".join([*lines, ""])
