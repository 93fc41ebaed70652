"""The SymPy front end, whose entry point is `sympy_kernel`.

A SymPy expression has no order of evaluation, and a floating-point program needs one. The kernel computes the
expression as SymPy prints it. SymPy is slow to load, so each function that needs it imports it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, num, substitute, template, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel, Signature
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, I64, Type

# This is a node of a SymPy expression. SymPy has no type annotations.
_Node: TypeAlias = Any

# This gives the operator for each of SymPy's classes that is a single operator.
_OPERATOR_OF_CLASS = {row.sympy: row.name for row in OPERATORS.values() if row.sympy} | {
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
# This defines SymPy's classes that are no single operator, by formulas over their arguments a, b and c.
_FORMULA_OF_CLASS = {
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


def sympy_kernel(source: Any, args: Any, name: str, precision: Type) -> Kernel:
    """Make a kernel from a SymPy expression or Lambda, or from a list or matrix of expressions for several results.

    `args` is a symbol or a sequence of them, and orders the arguments. If it is None they are in alphabetical order.
    """
    import sympy

    if getattr(args, "is_Symbol", False):
        args = [args]
    if isinstance(source, sympy.Lambda):
        args = args or source.variables
        source = source.expr
    results = _result_expressions(source)
    symbols = {str(symbol): symbol for result in results for symbol in result.free_symbols}
    arguments = _argument_names(set(symbols), args)
    if not results:
        raise LabError("The kernel has no result: the list of expressions is empty.")
    integers = frozenset(text for text, symbol in symbols.items() if symbol.is_integer)
    with deep_recursion("The SymPy expression"):
        translator = _Translator()
        exprs = [translator.translate(result) for result in results]
    return Kernel(name, _Definition(name, arguments, integers, exprs, precision))


def _result_expressions(source: Any) -> list[_Node]:
    """Return the source as a list of SymPy expressions, one for each result."""
    import sympy

    has_several = isinstance(source, list | tuple | sympy.Tuple | sympy.MatrixBase)
    items = source if has_several else [source]
    try:
        return [sympy.sympify(item, strict=True) for item in items]
    except sympy.SympifyError as error:
        raise LabError(
            f"A kernel's results must be SymPy expressions, and {error.expr!r} is not one."
        ) from None


def _argument_names(used: set[str], args: Sequence[_Node] | None) -> list[str]:
    """Return the names of the kernel's arguments, having checked that `args` lists each used symbol once."""
    if args is None:
        return sorted(used)
    names = [str(arg) for arg in args]
    if missing := sorted(used - set(names)):
        raise LabError(f"The expression uses {', '.join(missing)}, which args= does not list.")
    if len(set(names)) < len(names):
        raise LabError(f"args= lists a symbol twice: {', '.join(names)}.")
    return names


@dataclass(frozen=True, eq=False)
class _Definition:
    """Builds a kernel's body from its expressions, for given argument types."""

    name: str
    arguments: Sequence[str]
    # These are the arguments whose symbols are declared to be integers.
    integers: frozenset[str]
    results: Sequence[Expr]
    precision: Type

    def __call__(self, signature: Signature) -> Function:
        precision = self._precision_for(signature)
        builder = Builder()
        bindings = {}
        for argument in self.arguments:
            type_ = I64 if argument in self.integers else precision
            bindings[argument] = builder.param(argument, type_).value
        results = [
            builder.cast(lower(builder, expr, bindings, precision), precision) for expr in self.results
        ]
        builder.check_size()
        builder.ret(*results)
        function = builder.finish(self.name, [precision] * len(results))
        return passes.tidy(passes.share_common_values(function))

    def _precision_for(self, signature: Signature) -> Type:
        """Return binary32 if the inputs give the float arguments no other type, and else the default precision.

        At least one float argument must be given as binary32 for that.
        """
        floats = [argument for argument in self.arguments if argument not in self.integers]
        given_types = {signature[argument].type for argument in floats if argument in signature}
        return F32 if given_types - {None} == {F32} else self.precision


class _Translator:
    """Translates SymPy's expressions to the lab's. Each distinct subexpression is translated once."""

    def __init__(self) -> None:
        self._cache: dict[_Node, Expr] = {}

    def translate(self, node: _Node) -> Expr:
        if node not in self._cache:
            self._cache[node] = self._translate_anew(node)
        return self._cache[node]

    def _translate_anew(self, node: _Node) -> Expr:
        """Translate a node that is not in the cache, by the rule for its kind."""
        import sympy

        if node.is_Symbol:
            return var(str(node))
        if node.is_Rational or node.is_Float:
            ratio = sympy.Rational(node)
            return num(Fraction(ratio.p, ratio.q))
        if node.is_Add:
            return self._sum(node)
        if node.is_Mul or _is_negative_power(node):
            return self._product(node)
        if isinstance(node, sympy.Piecewise):
            return self._piecewise(node)
        return self._application(node)

    def _sum(self, node: _Node) -> Expr:
        """Add and subtract the terms in the order in which SymPy prints them."""
        first, *others = node.as_ordered_terms()
        total = self.translate(first)
        for term in others:
            if not term.is_Add and term.could_extract_minus_sign():
                total = total - self.translate(-term)
            else:
                total = total + self.translate(term)
        return total

    def _product(self, node: _Node) -> Expr:
        """Translate a product with one division, as it is printed. SymPy holds a divisor as a negative power."""
        numerator: list[Expr] = []
        denominator: list[Expr] = []
        is_negative = False
        for factor in node.as_ordered_factors():
            if factor.is_Rational:
                if factor.p < 0:
                    is_negative = not is_negative
                if abs(factor.p) != 1:
                    numerator.append(num(abs(factor.p)))
                if factor.q != 1:
                    denominator.append(num(factor.q))
            elif _is_negative_power(factor):
                denominator.append(self.translate(_reciprocal(factor)))
            else:
                numerator.append(self.translate(factor))
        result = functools.reduce(Expr.__mul__, numerator or [num(1)])
        if denominator:
            result /= functools.reduce(Expr.__mul__, denominator)
        return -result if is_negative else result

    def _piecewise(self, node: _Node) -> Expr:
        """Translate the pieces to nested conditionals. Where no condition holds, the value is NaN."""
        import sympy

        result = Expr("NAN")
        for value, condition in reversed(node.args):
            piece = self.translate(value)
            if condition.is_Symbol:
                raise LabError(f"The condition {condition} in a Piecewise must be a comparison.")
            is_default = condition is sympy.true
            result = piece if is_default else call("if", self.translate(condition), piece, result)
        return result

    def _application(self, node: _Node) -> Expr:
        """Translate a function, a relation or a named constant, by the tables of SymPy's classes."""
        class_name = type(node).__name__
        if class_name not in _OPERATOR_OF_CLASS and class_name not in _FORMULA_OF_CLASS:
            raise LabError(f"SymPy's {class_name} is not supported in a kernel: {node}")
        args = [self.translate(arg) for arg in node.args]
        if class_name in _FORMULA_OF_CLASS:
            return substitute(template(_FORMULA_OF_CLASS[class_name]), dict(zip(map(var, "abc"), args)))
        op = _OPERATOR_OF_CLASS[class_name]
        if op == "pow" and args[1] is num(0.5):
            return call("sqrt", args[0])
        if op == "log" and len(args) == 2:
            return call("log", args[0]) / call("log", args[1])
        if len(args) > 2 and (op in CONDITIONS or OPERATORS[op].arity == 2):
            # SymPy's Max, Min, And and Or take any number of arguments.
            return functools.reduce(lambda left, right: call(op, left, right), args)
        return call(op, *args)


def _is_negative_power(node: _Node) -> bool:
    return bool(node.is_Pow and node.exp.is_Rational and node.exp < 0)


def _reciprocal(power: _Node) -> _Node:
    """Return the power with its exponent negated, without letting SymPy simplify it."""
    import sympy

    if power.exp == -1:
        return power.base
    return sympy.Pow(power.base, -power.exp, evaluate=False)
