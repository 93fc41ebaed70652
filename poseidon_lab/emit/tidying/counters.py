"""Has each counted loop count as the user's did.

Python's front ends count a loop's passes from 0 up to a number that they clamp at 0, and compute the user's variable
from that count. Here that variable becomes the counter, with the bounds of the user's `range`.
"""

from dataclasses import replace

from poseidon_lab.emit.tidying.integers import Linear, combined, emit_linear, linear, linear_of
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Comparison, Instr, IntegerOperation, Jump, Phi, Select
from poseidon_lab.ir.values import Const, Operand, Value, integer


def with_plain_counters(function: Function) -> Function:
    for header in cfg.loops(function):
        if counter := _Counter.of(function, header):
            function = counter.rewritten()
    return function


class _Counter:
    """A phi that steps by a constant, and that a loop's header compares with a limit."""

    def __init__(self, function: Function, header: int, body: set[int], test: Comparison, phi: Phi) -> None:
        self._function = function
        self._header = header
        self._test = test
        self._phi = phi
        self._inside = {value for value, home in function.home.items() if home in body}
        self._latch = next(source for source in phi.sources if source in body)
        self._entry = next(source for source in phi.sources if source not in body)
        self._increment = function.definition_of(phi.operand_from(self._latch))

    @classmethod
    def of(cls, function: Function, header: int) -> "_Counter | None":
        branch = function.block[header].terminator
        body = cfg.loops(function)[header]
        if not isinstance(branch, Branch) or branch.if_false in body:
            return None
        test = function.definition_of(branch.condition)
        if not isinstance(test, Comparison) or function.home[test.value] != header:
            return None
        phi = function.definition_of(test.left)
        if not isinstance(phi, Phi) or function.home[phi.value] != header or len(phi.sources) != 2:
            return None
        counter = cls(function, header, body, test, phi)
        return counter if counter._is_simple() else None

    def _is_simple(self) -> bool:
        increment = self._increment
        if not isinstance(increment, IntegerOperation) or increment.op != "iadd":
            return False
        is_step = increment.left == self._phi.value and isinstance(increment.right, Const)
        is_private = len(self._function.users[self._test.value]) == 1
        ends_in_a_jump = isinstance(self._function.block[self._latch].terminator, Jump)
        return is_step and is_private and ends_in_a_jump and self._test.right not in self._inside

    def rewritten(self) -> Function:
        """Return the function with a new counter, whose step ends each pass and is read by nothing else."""
        assert self._increment
        function = self._function
        builder = Builder.editing(function)
        start = self._phi.operand_from(self._entry)
        step = self._increment.args[1]
        op = self._test.op
        stop = self._test.right
        replacements: dict[Value, Operand] = {}

        builder.current = self._entry
        builder.location = self._test.location
        jump = builder.blocks[self._entry].pop()
        if op == "lt" and start == integer(0) and step == integer(1):
            stop = _unclamped(stop, function)
            if variable := self._users_variable():
                value, first, stride = variable
                start = emit_linear(builder, first)
                step = integer(stride)
                op = "lt" if stride > 0 else "gt"
                stop = emit_linear(builder, _stop_of_range(first, stride, stop, function))
                builder.names[self._phi.value.id] = function.names[value.id]
                replacements[value] = self._phi.value
        builder.append(jump)

        following = builder.value(self._phi.value.type)
        increment = replace(self._increment, args=(self._phi.value, step), result=following)
        builder.blocks[self._latch].insert(-1, increment)
        phi = replace(self._phi, args=(start, following), sources=(self._entry, self._latch))
        test = replace(self._test, op=op, args=(self._phi.value, stop))
        new: dict[Value | None, Instr] = {phi.value: phi, test.value: test}
        builder.blocks[self._header] = [new.get(each.result, each) for each in builder.blocks[self._header]]
        draft = builder.finish(function.name, function.results)
        return passes.remove_dead_code(passes.replace_values(draft, replacements))

    def _users_variable(self) -> tuple[Value, Linear, int] | None:
        """Return a named value with its first value and its stride, if the count is only there to compute that."""
        function = self._function
        assert self._increment
        if len(function.users[self._increment.value]) != 1:
            return None
        readers = [
            user for user in function.users[self._phi.value] if user not in (self._test, self._increment)
        ]
        while len(readers) == 1 and readers[0].op in ("iadd", "isub", "imul") and not readers[0].flags:
            (reader,) = readers
            if reader.value.id in function.names:
                first = dict(linear_of(reader, function))
                stride = first.pop(self._phi.value, 0)
                return (reader.value, first, stride) if stride and self._inside.isdisjoint(first) else None
            readers = function.users[reader.value]
        return None


def _unclamped(count: Operand, function: Function) -> Operand:
    """Return n for a count that is max(n, 0). A loop that counts up from 0 makes the same passes with either."""
    clamp = function.definition_of(count)
    if not isinstance(clamp, Select) or not isinstance(
        test := function.definition_of(clamp.condition), Comparison
    ):
        return count
    zero = integer(0)
    if test.op not in ("lt", "le", "gt", "ge") or zero not in test.args:
        return count
    lesser, greater = test.args if test.op in ("lt", "le") else reversed(test.args)
    if (clamp.if_true, clamp.if_false) != (greater, lesser):
        return count
    return lesser if greater == zero else greater


def _stop_of_range(first: Linear, stride: int, count: Operand, function: Function) -> Linear:
    """Return the end of a range of `count` numbers. A count that divides a distance by the stride gives way to that."""
    passes_made = linear(count, function)
    direction = 1 if stride > 0 else -1
    match list(passes_made.items()):
        case [(Value() as quotient, 1 | -1 as sign)]:
            division = function.definition_of(quotient)
            if division and division.op == "idiv" and division.args[1] in (integer(stride), integer(-stride)):
                dividend, divisor = division.args
                distance = combined(
                    (sign if divisor == integer(abs(stride)) else -sign, linear(dividend, function))
                )
                # With k = |stride|, -floor(n / k) is ceil(-n / k), and floor(n / k) is ceil((n - k + 1) / k).
                rounding = 1 - abs(stride) if sign == 1 else 0
                return combined((1, first), (direction, distance), (direction * rounding, {None: 1}))
    return combined((1, first), (stride, passes_made))
