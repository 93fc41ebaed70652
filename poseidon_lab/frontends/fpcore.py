"""FPCore 2 to kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations, pairwise
from typing import NoReturn, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.bounds import precondition
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir import passes, sexpr
from poseidon_lab.ir.builder import Builder, named_constant, real_constant, widest
from poseidon_lab.ir.expr import NAMED_CONSTANTS, operator_named, template
from poseidon_lab.ir.function import FALSE, TRUE, WHILE_TICKS, Const, Function, Location, Operand, integer
from poseidon_lab.ir.kernel import Kernel, Precondition
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.sexpr import Atom, Form, Node
from poseidon_lab.ir.types import BOOL, BY_FORMAT_NAME, F64, I64, Type

_CONSTANTS = {
    "LOG2E": (1.4426950408889634, "(/ 1 (log 2))"),
    "LOG10E": (0.4342944819032518, "(/ 1 (log 10))"),
    "LN2": (0.6931471805599453, "(log 2)"),
    "LN10": (2.302585092994046, "(log 10)"),
    "PI_2": (1.5707963267948966, "(/ PI 2)"),
    "PI_4": (0.7853981633974483, "(/ PI 4)"),
    "M_1_PI": (0.3183098861837907, "(/ 1 PI)"),
    "M_2_PI": (0.6366197723675814, "(/ 2 PI)"),
    "M_2_SQRTPI": (1.1283791670955126, "(/ 2 (sqrt PI))"),
    "SQRT2": (1.4142135623730951, "(sqrt 2)"),
    "SQRT1_2": (0.7071067811865476, "(sqrt 1/2)"),
}
_PREDICATES = {
    "isnan": "(!= a a)",
    "isinf": "(== (fabs a) INFINITY)",
    "isfinite": "(< (fabs a) INFINITY)",
    "signbit": "(< (copysign 1 a) 0)",
}

# A scalar, or the elements of a one-dimensional array.
Datum: TypeAlias = Operand | tuple[Operand, ...]


@dataclass(frozen=True)
class Core:
    """One `(FPCore ...)` form, taken apart but not yet compiled."""

    origin: str
    line: int
    identifier: str
    arguments: tuple[Node, ...]
    properties: Mapping[str, Node]
    body: Node

    @property
    def name(self) -> str:
        title = self.properties.get(":name")
        return title.text if isinstance(title, Atom) else self.identifier or f"core_line_{self.line}"


@dataclass(frozen=True)
class _Scope:
    variables: Mapping[str, Datum]
    # I64 stands for `:precision integer`, whose values are held in binary64.
    precision: Type = F64

    @property
    def type(self) -> Type:
        return F64 if self.precision is I64 else self.precision

    def binding(self, more: Mapping[str, Datum]) -> "_Scope":
        return replace(self, variables={**self.variables, **more})


def read_cores(text: str, origin: str) -> list[Core]:
    cores = []
    for form in sexpr.read(text, origin):
        if not isinstance(form, Form) or form.head != "FPCore":
            raise LabError(f"{origin}, line {form.line}: expected (FPCore (arguments) body).")
        rest = list(form.items[1:])
        identifier = rest.pop(0).text if rest and isinstance(rest[0], Atom) else ""  # type: ignore[union-attr]
        if not rest or not isinstance(arguments := rest.pop(0), Form):
            raise LabError(f"{origin}, line {form.line}: this FPCore has no argument list.")
        properties, body = _split_properties(rest)
        if len(body) != 1:
            raise LabError(f"{origin}, line {form.line}: an FPCore needs one body; this has {len(body)}.")
        cores.append(Core(origin, form.line, identifier, arguments.items, properties, body[0]))
    if not cores:
        raise LabError(f"{origin} holds no FPCore.")
    return cores


def _split_properties(items: Sequence[Node]) -> tuple[dict[str, Node], Sequence[Node]]:
    properties = {}
    while len(items) > 1 and isinstance(key := items[0], Atom) and key.text.startswith(":"):
        properties[key.text], items = items[1], items[2:]
    return properties, items


def core_kernel(core: Core, siblings: Sequence[Core] = ()) -> Kernel:
    """Compile `core`, which may call its `siblings` by their identifiers."""
    with deep_recursion(core.origin):
        body = _Compiler(core, siblings).function(core.body, is_test=False)
        if ":pre" not in core.properties:
            return Kernel(core.name, body, Precondition())
        test = _Compiler(core, siblings).function(core.properties[":pre"], is_test=True)
        return Kernel(core.name, body, precondition(test))


def _elements(datum: Datum) -> tuple[Operand, ...]:
    return datum if isinstance(datum, tuple) else (datum,)


def _like(model: Datum, elements: Sequence[Operand]) -> Datum:
    return tuple(elements) if isinstance(model, tuple) else elements[0]


class _Compiler:
    def __init__(self, core: Core, siblings: Sequence[Core]) -> None:
        self.core = core
        self.callees = {other.identifier: other for other in siblings if other.identifier}
        self.calling = [core.identifier]
        self.builder = Builder()
        # Loop variables that start narrower than they become, by their binding and element.
        self.widened: dict[tuple[int, int], Type] = {}

    def fail(self, node: Node, message: str) -> NoReturn:
        raise LabError(f"{self.core.origin}, line {node.line}: {message}.")

    def function(self, body: Node, is_test: bool) -> Function:
        while True:
            self.builder, known = Builder(), len(self.widened)
            scope = self.annotated(_Scope({}), self.core.properties)
            for argument in self.core.arguments:
                name, precision = self.argument(argument, scope)
                if name in scope.variables:
                    self.fail(argument, f"the argument {name} is listed twice")
                value = self.builder.param(name, precision).value
                scope = scope.binding({name: self.builder.cast(value, F64) if precision is I64 else value})
            if is_test:
                # Bounds are real numbers, which binary64 holds more closely than binary32.
                results = [self.builder.cast(self.truth(body, replace(scope, precision=F64)), F64)]
            else:
                results = [self.as_real(e, scope) for e in _elements(self.datum(body, scope))]
            if len(self.widened) == known:
                self.builder.ret(*results)
                return passes.tidy(self.builder.finish(self.core.name, [r.type for r in results]))

    def as_real(self, operand: Operand, scope: _Scope) -> Operand:
        return operand if operand.type.is_float else self.builder.cast(operand, scope.type)

    def argument(self, node: Node, scope: _Scope) -> tuple[str, Type]:
        rest: Sequence[Node] = node.items if isinstance(node, Form) else [node]
        if isinstance(node, Form) and node.head == "!":
            properties, rest = _split_properties(node.items[1:])
            scope = self.annotated(scope, properties)
        if len(rest) > 1:
            self.fail(node, "tensor arguments are not supported; write the kernel in Python")
        return self.symbol(rest[0] if rest else node), scope.precision

    def symbol(self, node: Node) -> str:
        if not isinstance(node, Atom) or node.quoted or self.number(node) is not None:
            self.fail(node, "expected a variable's name")
        return node.text

    def number(self, node: Node) -> Fraction | None:
        try:
            if isinstance(node, Atom):
                return sexpr.number(node.text)
            if node.head == "digits" and len(node.items) == 4:
                m, e, b = (sexpr.number(i.text) if isinstance(i, Atom) else None for i in node.items[1:])
                if m is not None and e is not None and b is not None and e.denominator == 1 and 2 <= b < 100:
                    return m * b ** sexpr.check_exponent(int(e))
            return None
        except (LabError, ValueError) as error:
            self.fail(node, str(error))

    def annotated(self, scope: _Scope, properties: Mapping[str, Node]) -> _Scope:
        rounding = properties.get(":round")
        if rounding is not None and _spelled(rounding) != "nearestEven":
            self.fail(rounding, f":round {_spelled(rounding)} is not supported, only nearestEven")
        if (node := properties.get(":precision")) is None:
            return scope
        known = {**BY_FORMAT_NAME, "integer": I64, "(float 11 64)": F64, "(float 8 32)": Type.F32}
        if _spelled(node) not in known:
            self.fail(
                node, f":precision {_spelled(node)} is not supported; use binary64, binary32 or integer"
            )
        return replace(scope, precision=known[_spelled(node)])

    def scalar(self, node: Node, scope: _Scope) -> Operand:
        datum = self.datum(node, scope)
        if isinstance(datum, tuple):
            self.fail(node, "expected a scalar, but this is an array")
        return datum

    def real(self, node: Node, scope: _Scope) -> Operand:
        operand = self.scalar(node, scope)
        if operand.type is BOOL:
            self.fail(node, "expected a number, but this is a truth value")
        return operand

    def truth(self, node: Node, scope: _Scope) -> Operand:
        operand = self.scalar(node, scope)
        if operand.type is not BOOL:
            self.fail(node, "expected a truth value, but this is a number")
        return operand

    def datum(self, node: Node, scope: _Scope) -> Datum:
        self.builder.check_size()
        if (value := self.number(node)) is not None:
            return real_constant(Fraction(round(value)) if scope.precision is I64 else value, scope.type)
        if isinstance(node, Atom):
            return self.variable(node, scope)
        match node.head, node.items[1:]:
            case "!", items:
                properties, rest = _split_properties(items)
                if len(rest) != 1:
                    self.fail(node, "an annotation is (! :property value ... expression)")
                return self.datum(rest[0], self.annotated(scope, properties))
            case "if", [condition, yes, no]:
                return self.conditional(node, self.truth(condition, scope), yes, no, scope)
            case "let" | "let*", [Form() as bindings, body]:
                return self.datum(body, self.bind(self.bindings(bindings, 2), 1, scope, node.head == "let*"))
            case "while" | "while*", [condition, Form() as bindings, body]:
                return self.datum(body, self.loop(condition, bindings, scope, node.head == "while*"))
            case "array", [_, *_] as items:
                return tuple(e for item in items for e in _elements(self.datum(item, scope)))
            case "ref", [array, index]:
                elements, position = self.datum(array, scope), self.number(index)
                if not isinstance(elements, tuple) or position not in range(len(elements)):
                    self.fail(node, "ref needs an array and a literal index inside it")
                return elements[int(position or 0)]
            case "cast", [operand]:
                return self.rounded(self.real(operand, scope), scope)
            case "if" | "let" | "let*" | "while" | "while*" | "array" | "ref" | "cast" | "digits", _:
                self.fail(node, f"this {node.head} is malformed")
            case "for" | "for*" | "tensor" | "tensor*" | "dim" | "size", _:
                self.fail(node, f"{node.head} is not supported; use while, or write the kernel in Python")
        return self.call(node, scope) if node.head in self.callees else self.operation(node, scope)

    def variable(self, node: Atom, scope: _Scope) -> Datum:
        name = self.symbol(node)
        if name in scope.variables:
            return scope.variables[name]
        if name in ("TRUE", "FALSE"):
            return TRUE if name == "TRUE" else FALSE
        if name in NAMED_CONSTANTS:
            return named_constant(name, scope.type)
        if name in _CONSTANTS:
            value, meaning = _CONSTANTS[name]
            return self.builder.cast(Const(value, F64, template(meaning)), scope.type)
        self.fail(node, f"{name} is not an argument, a bound variable or a constant")

    def rounded(self, operand: Operand, scope: _Scope) -> Operand:
        operand = self.builder.cast(operand, scope.type)
        return self.builder.operation("rint", operand) if scope.precision is I64 else operand

    def operation(self, node: Form, scope: _Scope) -> Operand:
        builder, items = self.builder, node.items[1:]
        op = operator_named("rint" if node.head == "nearbyint" else node.head, len(items))
        if op in ("and", "or") or (op == "not" and len(items) == 1):
            truths = [self.truth(item, scope) for item in items] or [TRUE if op == "and" else FALSE]
            return builder.operation("not", *truths) if op == "not" else self.chain(op, truths)
        if op not in OPERATORS and op not in COMPARISONS and op not in _PREDICATES:
            self.fail(node, f"the operator {node.head or _spelled(node)} is not supported")
        operands = [self.real(item, scope) for item in items]
        builder.location = Location(self.core.origin, node.line)
        if op in COMPARISONS and len(operands) > 1:
            operands = [builder.cast(operand, widest(operands)) for operand in operands]
            pairs = combinations(operands, 2) if op == "ne" else pairwise(operands)
            return self.chain("and", [builder.operation(op, *pair) for pair in pairs])
        if op in _PREDICATES and len(operands) == 1:
            return lower(builder, template(_PREDICATES[op]), {"a": operands[0]}, operands[0].type)
        arity = OPERATORS[op].arity if op in OPERATORS else 2 if op in COMPARISONS else 1
        if len(operands) != arity and not (op in ("add", "sub", "mul", "div") and len(operands) > 2):
            self.fail(node, f"{node.head} takes {arity} operand(s), not {len(operands)}")
        # An operand wider than the context is not rounded first.
        type_ = widest([*operands, Const(0.0, scope.type)])
        operands = [builder.cast(operand, type_) for operand in operands]
        return self.rounded(
            self.chain(op, operands) if arity == 2 else builder.operation(op, *operands), scope
        )

    def chain(self, op: str, operands: Sequence[Operand]) -> Operand:
        result = operands[0]
        for operand in operands[1:]:
            result = self.builder.operation(op, result, operand)
        return result

    def call(self, node: Form, scope: _Scope) -> Datum:
        callee = self.callees[node.head]
        if node.head in self.calling:
            self.fail(node, f"{node.head} calls itself, and recursion is not supported")
        if len(node.items) - 1 != len(callee.arguments):
            self.fail(node, f"{node.head} takes {len(callee.arguments)} argument(s)")
        inner = self.annotated(_Scope({}, scope.precision), callee.properties)
        names = [self.argument(argument, inner)[0] for argument in callee.arguments]
        values = [self.datum(item, scope) for item in node.items[1:]]
        self.calling.append(node.head)
        result = self.datum(callee.body, inner.binding(dict(zip(names, values))))
        self.calling.pop()
        return result

    def conditional(self, node: Form, condition: Operand, yes: Node, no: Node, scope: _Scope) -> Datum:
        arms: list[Datum] = []

        def arm(body: Node) -> Sequence[Operand]:
            arms.append(self.datum(body, scope))
            self.check_alike(node, arms[0], arms[-1], "the two arms of this if")
            return _elements(arms[-1])

        merged = self.builder.choose(condition, lambda: arm(yes), lambda: arm(no))
        return _like(arms[0], merged)

    def check_alike(self, node: Node, first: Datum, second: Datum, what: str) -> None:
        if [e.type is BOOL for e in _elements(first)] != [e.type is BOOL for e in _elements(second)]:
            self.fail(node, f"{what} differ in kind or size")

    def bindings(self, form: Form, length: int) -> list[Form]:
        for item in form.items:
            if not isinstance(item, Form) or len(item.items) != length:
                self.fail(item, "expected [name value]" if length == 2 else "expected [name start update]")
        return [item for item in form.items if isinstance(item, Form)]

    def bind(self, bindings: Sequence[Form], column: int, scope: _Scope, in_sequence: bool) -> _Scope:
        bound = scope
        for binding in bindings:
            name = self.symbol(binding.items[0])
            datum = self.datum(binding.items[column], bound if in_sequence else scope)
            if not isinstance(datum, tuple):
                self.builder.name(datum, name)
            bound = bound.binding({name: datum})
        return bound

    def loop(self, condition: Node, form: Form, scope: _Scope, in_sequence: bool) -> _Scope:
        builder, bindings = self.builder, self.bindings(form, 3)
        named = {self.symbol(binding.items[0]): binding for binding in bindings}
        scope = self.bind(bindings, 1, scope, in_sequence)
        starts = {
            (name, i): builder.cast(start, self.widened.get((id(binding), i), start.type))
            for name, binding in named.items()
            for i, start in enumerate(_elements(scope.variables[name]))
        }
        before, header = builder.current, builder.new_block()
        builder.jump(header)
        builder.current = header
        phis = {key: builder.phi({before: start}) for key, start in starts.items()}
        for (name, _), phi in phis.items():
            builder.name(phi, name)
        scope = scope.binding(
            {
                name: _like(scope.variables[name], [p for (n, _), p in phis.items() if n == name])
                for name in named
            }
        )
        builder.current, after = builder.branch(self.truth(condition, scope))
        builder.location = Location(self.core.origin, condition.line)
        builder.tick(integer(WHILE_TICKS))
        updated = self.bind(bindings, 2, scope, in_sequence).variables
        for (name, i), phi in phis.items():
            self.check_alike(
                named[name], scope.variables[name], updated[name], f"the start and update of {name}"
            )
            update = _elements(updated[name])[i]
            if widest([phi, update]) is not phi.type:
                self.widened[id(named[name]), i] = update.type
            builder.extend_phi(header, phi, builder.cast(update, phi.type))
        builder.jump(header)
        builder.current = after
        return scope


def _spelled(node: Node) -> str:
    return node.text if isinstance(node, Atom) else f"({' '.join(map(_spelled, node.items))})"
