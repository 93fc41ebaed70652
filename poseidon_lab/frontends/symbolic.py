"""SymPy expressions to kernels."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import sympy

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, num, substitute, template, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import ArgumentType, Kernel, Signature
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, I64, Type

_DIRECT = {row.sympy: row.name for row in OPERATORS.values() if row.sympy} | {
    "hypot": "hypot",
    "fma": "fma",
    "Sqrt": "sqrt",
    "Cbrt": "cbrt",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
    "Equality": "eq",
    "Unequality": "ne",
    "And": "and",
    "Or": "or",
    "Not": "not",
}
_DEFINED = {
    "Pi": "PI",
    "Exp1": "E",
    "Infinity": "INFINITY",
    "NegativeInfinity": "(- INFINITY)",
    "NaN": "NAN",
    "GoldenRatio": "(/ (+ 1 (sqrt 5)) 2)",
    "BooleanTrue": "(== 0 0)",
    "BooleanFalse": "(!= 0 0)",
    "UnevaluatedExpr": "a",
    "ITE": "(if a b c)",
    "sec": "(/ 1 (cos a))",
    "csc": "(/ 1 (sin a))",
    "cot": "(/ 1 (tan a))",
    "sech": "(/ 1 (cosh a))",
    "csch": "(/ 1 (sinh a))",
    "coth": "(/ 1 (tanh a))",
    "acot": "(atan (/ 1 a))",
    "sinc": "(if (== a 0) 1 (/ (sin a) a))",
    "sign": "(if (> a 0) 1 (if (< a 0) -1 a))",
    "Heaviside": "(if (> a 0) 1 (if (< a 0) 0 b))",
    "Mod": "(- a (* b (floor (/ a b))))",
    "factorial": "(tgamma (+ a 1))",
}


def sympy_kernel(source: Any, args: Sequence[Any] | None, name: str, precision: Type) -> Kernel:
    """`source` is an expression, or a list or matrix of them for several results."""
    if isinstance(source, sympy.Lambda):
        source, args = source.expr, args or source.variables
    several = isinstance(source, list | tuple | sympy.Tuple | sympy.MatrixBase)
    try:
        results = [sympy.sympify(item, strict=True) for item in (source if several else [source])]
    except sympy.SympifyError as error:
        raise LabError(
            f"A kernel's results must be SymPy expressions, and {error.expr!r} is not one."
        ) from None
    free = {str(symbol): symbol for result in results for symbol in result.free_symbols}
    names = sorted(free) if args is None else [str(arg) for arg in args]
    if missing := sorted(free.keys() - set(names)):
        raise LabError(f"The expression uses {', '.join(missing)}, which args= does not list.")
    if len(set(names)) < len(names):
        raise LabError(f"args= lists a symbol twice: {', '.join(names)}.")
    if not results:
        raise LabError("The kernel has no result: the list of expressions is empty.")
    types = {name: I64 if name in free and free[name].is_integer else precision for name in names}
    with deep_recursion("The SymPy expression"):
        done: dict[Any, Expr] = {}
        exprs = [_convert(result, done) for result in results]
    return Kernel(name, functools.partial(_build, name, types, exprs, precision))


def _build(
    name: str, types: dict[str, Type], exprs: Sequence[Expr], precision: Type, signature: Signature
) -> Function:
    given = {signature.get(arg, ArgumentType()).type for arg, type_ in types.items() if type_ is not I64}
    if given - {None} == {F32}:
        precision = F32
    builder = Builder()
    bindings = {arg: builder.param(arg, I64 if t is I64 else precision).value for arg, t in types.items()}
    results = [builder.cast(lower(builder, expr, bindings, precision), precision) for expr in exprs]
    builder.check_size()
    builder.ret(*results)
    return passes.tidy(passes.share_common_values(builder.finish(name, [precision] * len(results))))


def _convert(node: Any, done: dict[Any, Expr]) -> Expr:
    if node not in done:
        done[node] = _translate(node, done)
    return done[node]


def _translate(node: Any, done: dict[Any, Expr]) -> Expr:
    kind = type(node).__name__
    if node.is_Symbol:
        return var(str(node))
    if node.is_Rational or node.is_Float:
        ratio = sympy.Rational(node)
        return num(Fraction(ratio.p, ratio.q))
    if node.is_Add:
        return _sum(node, done)
    if node.is_Mul or _is_reciprocal(node):
        return _product(node, done)
    if isinstance(node, sympy.Piecewise):
        result = Expr("NAN")
        for value, condition in reversed(node.args):
            arm = _convert(value, done)
            if condition.is_Symbol:
                raise LabError(f"The condition {condition} in a Piecewise must be a comparison.")
            result = arm if condition is sympy.true else call("if", _convert(condition, done), arm, result)
        return result
    if kind not in _DIRECT and kind not in _DEFINED:
        raise LabError(f"SymPy's {kind} is not supported in a kernel: {node}")
    args = [_convert(arg, done) for arg in node.args]
    if kind in _DEFINED:
        return substitute(template(_DEFINED[kind]), dict(zip(map(var, "abc"), args)))
    op = _DIRECT[kind]
    if op == "pow" and args[1] is num(0.5):
        return call("sqrt", args[0])
    if op == "log" and len(args) == 2:
        return call("log", args[0]) / call("log", args[1])
    if len(args) > 2 and (op in CONDITIONS or OPERATORS[op].arity == 2):
        return functools.reduce(lambda a, b: call(op, a, b), args)
    return call(op, *args)


def _is_reciprocal(node: Any) -> bool:
    return bool(node.is_Pow and node.exp.is_Rational and node.exp < 0)


def _sum(node: Any, done: dict[Any, Expr]) -> Expr:
    """Add the terms in the order that SymPy prints them."""
    first, *others = node.as_ordered_terms()
    total = _convert(first, done)
    for term in others:
        negative = not term.is_Add and term.could_extract_minus_sign()
        total = total - _convert(-term, done) if negative else total + _convert(term, done)
    return total


def _product(node: Any, done: dict[Any, Expr]) -> Expr:
    """SymPy holds a quotient as a product of negative powers; divide once, as it prints."""
    above: list[Expr] = []
    below: list[Expr] = []
    negative = False
    for factor in node.as_ordered_factors():
        if factor.is_Rational:
            negative ^= factor.p < 0
            above += [num(abs(factor.p))] * (abs(factor.p) != 1)
            below += [num(factor.q)] * (factor.q != 1)
        elif _is_reciprocal(factor):
            power = factor.base if factor.exp == -1 else sympy.Pow(factor.base, -factor.exp, evaluate=False)
            below.append(_convert(power, done))
        else:
            above.append(_convert(factor, done))
    result = functools.reduce(Expr.__mul__, above or [num(1)])
    if below:
        result /= functools.reduce(Expr.__mul__, below)
    return -result if negative else result
