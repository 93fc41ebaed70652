"""Compiling FPCore's expressions to the IR, by one recursive walk that inlines calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.fpcore import operators, syntax
from poseidon_lab.frontends.fpcore.preconditions import precondition
from poseidon_lab.frontends.fpcore.scopes import Datum, Scope, elements, read_argument, shaped_like
from poseidon_lab.frontends.fpcore.syntax import Core, FPCoreError
from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder, real_constant, widest
from poseidon_lab.ir.expr import operator_named
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WHILE_TICKS
from poseidon_lab.ir.kernel import Kernel, Precondition
from poseidon_lab.ir.sexpr import Atom, Form, Node
from poseidon_lab.ir.types import BOOL, F64, I64, Type
from poseidon_lab.ir.values import Location, Operand, Value, integer

# These are the positions of the expressions in a binding, `[name value]` or `[name start update]`.
_START = 1
_UPDATE = 2


class _LoopElement(NamedTuple):
    """One scalar of a loop variable. Its binding is known by its `id()`, since equal syntax may occur twice."""

    binding_id: int
    position: int


# This gives the type of each loop variable that its update makes wider than its starting value.
_LoopTypes: TypeAlias = dict[_LoopElement, Type]


def core_kernel(core: Core, siblings: Sequence[Core] = ()) -> Kernel:
    """Make a kernel of the core's body and its precondition. The core may call its `siblings` by their identifiers."""
    try:
        with deep_recursion(core.origin):
            body = _compile(core, siblings, _Compiler.body_results)
            if ":pre" not in core.properties:
                return Kernel(core.name, body, Precondition())
            test = _compile(core, siblings, _Compiler.precondition_results)
            return Kernel(core.name, body, precondition(test))
    except FPCoreError as error:
        raise LabError(f"{core.origin}, {error}") from None


def _compile(
    core: Core, siblings: Sequence[Core], emit_results: Callable[["_Compiler"], list[Operand]]
) -> Function:
    """Return a function of the core's arguments that returns what `emit_results` emits.

    A loop's phis are emitted before its updates show their types, so the pass is repeated if a phi was too narrow.
    """
    loop_types: _LoopTypes = {}
    while True:
        widened_count = len(loop_types)
        compiler = _Compiler(core, siblings, loop_types)
        results = emit_results(compiler)
        if len(loop_types) == widened_count:
            compiler.builder.ret(*results)
            return passes.tidy(compiler.builder.finish(core.name, [result.type for result in results]))


def _check_alike(node: Node, first: Datum, second: Datum, what: str) -> None:
    """Refuse two values that one variable cannot hold in turn, such as a number and a truth value.

    `what` names the two values in the error.
    """

    def which_are_bools(datum: Datum) -> list[bool]:
        return [element.type is BOOL for element in elements(datum)]

    if which_are_bools(first) != which_are_bools(second):
        raise FPCoreError(node, f"{what} differ in kind or size")


class _Compiler:
    """One pass over a core's body or its precondition."""

    def __init__(self, core: Core, siblings: Sequence[Core], loop_types: _LoopTypes) -> None:
        self.builder = Builder()
        self._core = core
        self._callees = {other.identifier: other for other in siblings if other.identifier}
        self._call_stack = [core.identifier]
        self._loop_types = loop_types

    def body_results(self) -> list[Operand]:
        """Emit the body and return its results, with 1 or 0 for a truth value."""
        scope = self._declare_arguments()
        results = elements(self._expression(self._core.body, scope))
        return [
            result if result.type.is_float else self.builder.cast(result, scope.type) for result in results
        ]

    def precondition_results(self) -> list[Operand]:
        """Emit the precondition, whose one result is 1 where it holds and 0 elsewhere."""
        # Bounds are real numbers, which binary64 holds more closely than binary32.
        scope = replace(self._declare_arguments(), precision=F64)
        holds = self._condition(self._core.properties[":pre"], scope)
        return [self.builder.cast(holds, F64)]

    def _declare_arguments(self) -> Scope:
        """Add a parameter for each argument, and return the core's outermost scope."""
        scope = Scope().with_properties(self._core.properties)
        for argument in self._core.arguments:
            name, precision = read_argument(argument, scope)
            if name in scope.variables:
                raise FPCoreError(argument, f"the argument {name} is listed twice")
            value: Operand = self.builder.param(name, precision).value
            if precision is I64:
                # Inside the kernel, integers are held in binary64.
                value = self.builder.cast(value, F64)
            scope = scope.with_variables({name: value})
        return scope

    def _scalar(self, node: Node, scope: Scope) -> Operand:
        """Emit an expression whose value must not be an array."""
        datum = self._expression(node, scope)
        if isinstance(datum, tuple):
            raise FPCoreError(node, "expected a scalar, but this is an array")
        return datum

    def _number(self, node: Node, scope: Scope) -> Operand:
        """Emit an expression whose value must be a number."""
        operand = self._scalar(node, scope)
        if operand.type is BOOL:
            raise FPCoreError(node, "expected a number, but this is a truth value")
        return operand

    def _condition(self, node: Node, scope: Scope) -> Operand:
        """Emit an expression whose value must be a truth value."""
        operand = self._scalar(node, scope)
        if operand.type is not BOOL:
            raise FPCoreError(node, "expected a truth value, but this is a number")
        return operand

    def _expression(self, node: Node, scope: Scope) -> Datum:
        """Emit any expression, and return its value."""
        self.builder.check_size()
        literal = syntax.number(node)
        if literal is not None:
            if scope.precision is I64:
                # Under `:precision integer`, a literal is rounded to an integer too.
                literal = Fraction(round(literal))
            return real_constant(literal, scope.type)
        if isinstance(node, Atom):
            return self._variable(node, scope)
        match node.head, node.items[1:]:
            case "!", _:
                return self._annotated(node, scope)
            case "if", [test, if_true, if_false]:
                return self._conditional(node, self._condition(test, scope), if_true, if_false, scope)
            case "let" | "let*", [Form() as form, body]:
                bindings = syntax.bindings(form, "name value")
                return self._expression(
                    body, self._bind(bindings, _START, scope, in_sequence=node.head == "let*")
                )
            case "while" | "while*", [test, Form() as form, body]:
                bindings = syntax.bindings(form, "name start update")
                return self._expression(
                    body, self._loop(test, bindings, scope, in_sequence=node.head == "while*")
                )
            case "array", [_, *_] as items:
                return tuple(element for item in items for element in elements(self._expression(item, scope)))
            case "ref", [array, index]:
                return self._array_element(node, array, index, scope)
            case "cast", [operand]:
                return operators.rounded(self.builder, self._number(operand, scope), scope)
            case "if" | "let" | "let*" | "while" | "while*" | "array" | "ref" | "cast" | "digits", _:
                raise FPCoreError(node, f"this {node.head} is malformed")
            case "for" | "for*" | "tensor" | "tensor*" | "dim" | "size", _:
                raise FPCoreError(
                    node, f"{node.head} is not supported; use while, or write the kernel in Python"
                )
        if node.head in self._callees:
            return self._inline_call(node, scope)
        return self._operation(node, scope)

    def _variable(self, node: Atom, scope: Scope) -> Datum:
        """Return the value of a variable or a named constant. A variable hides a constant of the same name."""
        name = syntax.symbol(node)
        if name in scope.variables:
            return scope.variables[name]
        constant = operators.constant(self.builder, name, scope.type)
        if constant is None:
            raise FPCoreError(node, f"{name} is not an argument, a bound variable or a constant")
        return constant

    def _annotated(self, node: Form, scope: Scope) -> Datum:
        """Emit `(! :property value ... expression)`."""
        properties, rest = syntax.split_properties(node.items[1:])
        if len(rest) != 1:
            raise FPCoreError(node, "an annotation is (! :property value ... expression)")
        return self._expression(rest[0], scope.with_properties(properties))

    def _array_element(self, node: Form, array: Node, index: Node, scope: Scope) -> Operand:
        """Emit `(ref array index)`. An array exists only at compile time, so the index must be a literal."""
        datum = self._expression(array, scope)
        position = syntax.number(index)
        if not isinstance(datum, tuple) or position is None or position not in range(len(datum)):
            raise FPCoreError(node, "ref needs an array and a literal index inside it")
        return datum[int(position)]

    def _operation(self, node: Form, scope: Scope) -> Operand:
        """Emit the application of one of FPCore's operators."""
        items = node.items[1:]
        op = operator_named("rint" if node.head == "nearbyint" else node.head, len(items))
        if op in ("and", "or") or (op == "not" and len(items) == 1):
            conditions = [self._condition(item, scope) for item in items]
            return operators.emit_logical(self.builder, op, conditions)
        if not operators.takes_numbers(op):
            raise FPCoreError(node, f"the operator {node.head or syntax.spelled(node)} is not supported")
        operands = [self._number(item, scope) for item in items]
        self.builder.location = Location(self._core.origin, node.line)
        return operators.emit_numeric(self.builder, node, op, operands, scope)

    def _inline_call(self, node: Form, scope: Scope) -> Datum:
        """Emit the body of another core in place of a call. A callee that states no precision has the caller's."""
        callee = self._callees[node.head]
        args = node.items[1:]
        if node.head in self._call_stack:
            raise FPCoreError(node, f"{node.head} calls itself, and recursion is not supported")
        if len(args) != len(callee.arguments):
            raise FPCoreError(node, f"{node.head} takes {len(callee.arguments)} argument(s)")
        callee_scope = Scope(precision=scope.precision).with_properties(callee.properties)
        names = [read_argument(argument, callee_scope)[0] for argument in callee.arguments]
        values = [self._expression(arg, scope) for arg in args]
        self._call_stack.append(node.head)
        result = self._expression(callee.body, callee_scope.with_variables(dict(zip(names, values))))
        self._call_stack.pop()
        return result

    def _conditional(
        self, node: Form, condition: Operand, if_true: Node, if_false: Node, scope: Scope
    ) -> Datum:
        """Emit a branch to the two arms of an `if`, and return their merged value."""
        arm_values: list[Datum] = []

        def emit_arm(arm: Node) -> Sequence[Operand]:
            value = self._expression(arm, scope)
            arm_values.append(value)
            _check_alike(node, arm_values[0], value, "the two arms of this if")
            return elements(value)

        merged = self.builder.choose(condition, lambda: emit_arm(if_true), lambda: emit_arm(if_false))
        return shaped_like(arm_values[0], merged)

    def _bind(self, bindings: Sequence[Form], position: int, scope: Scope, *, in_sequence: bool) -> Scope:
        """Return the scope with each binding's name bound to its expression at `position`.

        With `in_sequence`, as in `let*`, each expression sees the bindings before it.
        """
        result = scope
        for binding in bindings:
            name = syntax.symbol(binding.items[0])
            value = self._expression(binding.items[position], result if in_sequence else scope)
            if not isinstance(value, tuple):
                self.builder.name(value, name)
            result = result.with_variables({name: value})
        return result

    def _loop(self, test: Node, bindings: Sequence[Form], scope: Scope, *, in_sequence: bool) -> Scope:
        """Emit a `while` loop, or a `while*` loop if `in_sequence`, and return the scope after it."""
        builder = self.builder
        by_name = {syntax.symbol(binding.items[0]): binding for binding in bindings}
        scope = self._bind(bindings, _START, scope, in_sequence=in_sequence)
        phis = self._open_header(by_name, scope)
        header = builder.current
        scope = scope.with_variables(
            {name: shaped_like(scope.variables[name], phis[name]) for name in by_name}
        )
        body, after = builder.branch(self._condition(test, scope))
        builder.current = body
        builder.location = Location(self._core.origin, test.line)
        builder.tick(integer(WHILE_TICKS))
        updated = self._bind(bindings, _UPDATE, scope, in_sequence=in_sequence)
        for name, binding in by_name.items():
            update = updated.variables[name]
            _check_alike(binding, scope.variables[name], update, f"the start and update of {name}")
            self._complete_phis(header, binding, phis[name], update)
        builder.jump(header)
        builder.current = after
        return scope

    def _open_header(self, bindings: Mapping[str, Form], scope: Scope) -> dict[str, list[Value]]:
        """Jump to a new block, emit a phi there for each element of each loop variable, and return the phis by name."""
        builder = self.builder
        starts = {name: self._widened(binding, scope.variables[name]) for name, binding in bindings.items()}
        preheader = builder.current
        header = builder.new_block()
        builder.jump(header)
        builder.current = header
        phis = {}
        for name, operands in starts.items():
            phis[name] = [builder.phi({preheader: operand}) for operand in operands]
            for phi in phis[name]:
                builder.name(phi, name)
        return phis

    def _widened(self, binding: Form, start: Datum) -> list[Operand]:
        """Convert the elements of a loop variable's first value to the types that earlier passes found for them."""
        operands = []
        for position, element in enumerate(elements(start)):
            type_ = self._loop_types.get(_LoopElement(id(binding), position), element.type)
            operands.append(self.builder.cast(element, type_))
        return operands

    def _complete_phis(self, header: int, binding: Form, phis: Sequence[Value], update: Datum) -> None:
        """Give a loop variable's phis their operands from the back edge, and record any phi that is too narrow."""
        for position, (phi, element) in enumerate(zip(phis, elements(update))):
            if widest([phi, element]) is not phi.type:
                self._loop_types[_LoopElement(id(binding), position)] = element.type
            self.builder.extend_phi(header, phi, self.builder.cast(element, phi.type))
