"""Makes printed statements short: it drops dead ones, nests expressions, and copies only the views that need it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from poseidon_lab.emit.numpy.arrays import bare, call, infix, numpy_type, suffixed
from poseidon_lab.emit.numpy.code import (
    ALIGNED,
    ALWAYS,
    BREAK,
    VIEW,
    ZEROS,
    Assign,
    Block,
    Code,
    Effect,
    Literal,
    Statement,
    Variable,
    Write,
    all_statements,
    assigned_by,
    change_counts,
    changed_in,
    expressions,
    variables_in,
    viewed,
    written_by,
)
from poseidon_lab.emit.numpy.operations import negation
from poseidon_lab.emit.numpy.sharing import with_joined_tests, without_repeats
from poseidon_lab.ir.types import BOOL

# At most this many operations are nested into one operand, which keeps a line short enough to read.
_MOST_NESTED = 7


def tidied(statements: list[Statement], owned: Sequence[Variable], *, may_share: bool) -> list[Statement]:
    """`owned` are the arrays that are handed to the caller, and so must share no memory.

    With `may_share`, an expression that is computed again takes the value that it had.
    """
    statements = _without_dead(statements)
    if may_share:
        statements = without_repeats(_without_dead(_nested(statements, only_aliases=True)))
    statements = _without_dead(_nested(statements, only_aliases=True))
    statements = _without_dead(_nested(statements))
    _define_arrays(statements, statements, owned)
    statements = _without_dead(_nested(statements))
    _copy_views(statements)
    _update_in_place(statements)
    for statement in all_statements(statements):
        if isinstance(statement, Block):
            _straighten(statement)
    return with_joined_tests(statements)


def _without_dead(statements: list[Statement]) -> list[Statement]:
    live: set[Variable] = set()

    def is_needed(statement: Statement) -> bool:
        if isinstance(statement, Block):
            inside = all_statements([*statement.body, *statement.otherwise])
            # A loop that does nothing but leave is not needed, while the test by which a loop leaves is.
            inside = (each for each in inside if not isinstance(each, Block))
            return any(is_needed(each) for each in inside if not (statement.is_loop and _is_break(each)))
        changed = assigned_by(statement) or written_by(statement)
        return changed is None or changed in live or (changed.is_fixed and not isinstance(statement, Assign))

    def mark(block: list[Statement]) -> None:
        for statement in reversed(block):
            if is_needed(statement):
                live.update(variables_in(expressions(statement)))
                if isinstance(statement, Block):
                    mark(statement.otherwise)
                    mark(statement.body)

    def swept(block: list[Statement]) -> list[Statement]:
        kept = [each for each in block if is_needed(each) and not _is_idle(each)]
        for statement in kept:
            if isinstance(statement, Block):
                statement.body = swept(statement.body)
                statement.otherwise = swept(statement.otherwise)
        return kept

    count = -1
    while count < len(live):
        count = len(live)
        mark(statements)
    return swept(statements)


def _is_break(statement: Statement) -> bool:
    return isinstance(statement, Effect) and statement.code is BREAK


def _is_idle(statement: Statement) -> bool:
    return isinstance(statement, Assign) and statement.value is statement.variable


def _size(code: Code) -> int:
    """Count the operations. Subscripts and shapes count for little."""
    if code.op in (VIEW, ALIGNED) or code.form.startswith("{0}["):
        return sum(_size(arg) for arg in code.args if arg.axes or arg is code.args[0])
    if not code.args:
        return 0
    return 1 + sum(map(_size, code.args))


def _is_alias(code: Code) -> bool:
    """Whether the expression is only another name."""
    return isinstance(code, Variable | Literal) or (code.form == "{0}" and _is_alias(code.args[0]))


def _read_counts(statements: Sequence[Statement]) -> Counter[Variable]:
    return Counter(
        variable for each in all_statements(statements) for variable in variables_in(expressions(each))
    )


def _nested(statements: list[Statement], *, only_aliases: bool = False) -> list[Statement]:
    """Put the value of each variable that is assigned once and read once where it is read, if nothing changes it."""
    reads = _read_counts(statements)
    changes = change_counts(statements)

    def nest(block: list[Statement], aliases: dict[Variable, Code]) -> None:
        pending = dict(aliases)
        for statement in block:
            if isinstance(statement, Block) and statement.is_loop:
                heads = dict(pending)
                _forget(pending, changed_in([statement]))
                statement.head = _substituted(statement.head, heads.get)
            else:
                _substitute_in(statement, pending)
            if isinstance(statement, Block):
                inherited = {variable: code for variable, code in pending.items() if _is_alias(code)}
                nest(statement.body, inherited)
                nest(statement.otherwise, inherited)
            _forget(pending, changed_in([statement]))
            if isinstance(statement, Assign) and changes[statement.variable] == 1:
                variable = statement.variable
                is_read_once = reads[variable] == 1 and not only_aliases
                if not variable.must_be_contiguous and (is_read_once or _is_alias(statement.value)):
                    _hand_name_down(variable, statement.value)
                    pending[variable] = statement.value

    nest(statements, {})
    return statements


def _hand_name_down(variable: Variable, value: Code) -> None:
    if isinstance(value, Variable) and not value.is_users and not value.is_fixed and variable.is_users:
        value.hint = variable.hint
        value.is_users = True


def _forget(pending: dict[Variable, Code], changed: set[Variable | None]) -> None:
    # A variable that is assigned for the first time is read by nothing that is pending.
    for variable, code in list(pending.items()):
        if not changed.isdisjoint(variables_in([code])):
            del pending[variable]


def _substitute_in(statement: Statement, pending: dict[Variable, Code]) -> None:
    def value_of(variable: Variable) -> Code | None:
        code = pending.get(variable)
        if code is None or _is_alias(code):
            return code
        del pending[variable]
        is_copied = any(each is variable for each in expressions(statement))
        if is_copied:
            target = assigned_by(statement) or written_by(statement)
            if target and variable.is_users:
                _hand_name_down(variable, target)
            return code
        return None if variable.is_users or _size(code) > _MOST_NESTED else code

    if isinstance(statement, Assign):
        statement.value = _substituted(statement.value, value_of)
    elif isinstance(statement, Write):
        statement.value = _substituted(statement.value, value_of)
        statement.target = _substituted(statement.target, value_of)
    elif isinstance(statement, Effect):
        statement.code = _substituted(statement.code, value_of)
    else:
        statement.head = _substituted(statement.head, value_of)


def _substituted(code: Code, value_of: Callable[[Variable], Code | None]) -> Code:
    if isinstance(code, Variable):
        return value_of(code) or code
    args = tuple(_substituted(arg, value_of) for arg in code.args)
    return code if all(new is old for new, old in zip(args, code.args)) else replace(code, args=args)


def _define_arrays(block: list[Statement], everything: list[Statement], owned: Sequence[Variable]) -> None:
    """Where an array of zeros is first of all overwritten as a whole, let the value be the array."""
    writes = Counter(map(written_by, all_statements(everything)))
    unused: dict[Variable, Assign] = {}
    for statement in list(block):
        if isinstance(statement, Block):
            _define_arrays(statement.body, everything, owned)
            _define_arrays(statement.otherwise, everything, owned)
        if isinstance(statement, Write) and statement.is_whole and statement.array in unused:
            array = statement.array
            value = statement.value
            if (
                isinstance(value, Literal)
                and repr(value.constant.value) in ("0.0", "0")
                and statement.op != "*"
            ):
                block.remove(statement)
                writes[array] -= 1
                continue
            is_full = len(value.axes) == len(statement.target.axes)
            if array not in variables_in([value]) and (not statement.op or (statement.op == "+" and is_full)):
                allocation = unused[array]
                if not is_full:
                    value = call(
                        "np.full", [allocation.value.args[0], bare(value)], keywords=numpy_type(array.type)
                    )
                elif viewed(value) and (writes[array] > 1 or array in owned):
                    value = suffixed(value, ".copy()", value.type, value.axes)
                elif array.must_be_contiguous:
                    value = call("np.ascontiguousarray", [value], value.type, value.axes)
                    value.op = VIEW
                block[block.index(statement)] = Assign(array, value, statement.location)
                block.remove(allocation)
        for each in all_statements([statement]):
            for variable in variables_in(expressions(each)):
                unused.pop(variable, None)
        if isinstance(statement, Assign) and statement.value.op == ZEROS:
            unused[statement.variable] = statement


def _copy_views(statements: list[Statement]) -> None:
    """Copy each view that is kept in a variable, if its array may be written while the view is still needed."""
    everything = list(all_statements(statements))
    written = set(map(written_by, everything))
    handed_on = {viewed(each.value) for each in everything if isinstance(each, Assign)}
    assignments = Counter(map(assigned_by, everything))
    reads = _read_counts(statements)

    def visit(block: list[Statement]) -> None:
        for position, statement in enumerate(block):
            if isinstance(statement, Block):
                visit(statement.body)
                visit(statement.otherwise)
            if not isinstance(statement, Assign) or (array := viewed(statement.value)) not in written - {
                None
            }:
                continue
            variable = statement.variable
            is_local = assignments[variable] == 1 and variable not in handed_on
            is_local &= _read_counts(block[position + 1 :])[variable] == reads[variable]
            if not is_local or _is_read_after_write(variable, array, block[position + 1 :]):
                statement.value = suffixed(statement.value, ".copy()", variable.type, variable.axes)

    visit(statements)


def _is_read_after_write(view: Variable, array: Variable | None, statements: Sequence[Statement]) -> bool:
    is_written = False
    for statement in statements:
        inside = list(all_statements([statement]))
        writes = any(written_by(each) is array for each in inside)
        reads = any(view in variables_in(expressions(each)) for each in inside)
        # An assignment to a slice takes care of an overlap, and so does an augmented one. Some calls do not.
        if reads and (is_written or (writes and not isinstance(statement, Write))):
            return True
        is_written |= writes
    return False


def _update_in_place(statements: list[Statement]) -> None:
    """Compute a value straight into the variable that it is later copied to, if the old value is not needed between."""
    changes = change_counts(statements)
    reads = _read_counts(statements)
    blocks = [statements]
    blocks += [each.body for each in all_statements(statements) if isinstance(each, Block)]
    for block in blocks:
        for copy in [each for each in block if isinstance(each, Assign)]:
            target, source = copy.variable, copy.value
            first = next(
                (each for each in block if isinstance(each, Assign) and each.variable is source), None
            )
            if first is None or changes[first.variable] > 1 or changes[target] == 1:
                continue
            start, end = block.index(first) + 1, block.index(copy)
            between = block[start:end]
            is_free = target not in _read_counts(between) and target not in changed_in(between)
            is_local = _read_counts(block[start : end + 1])[first.variable] == reads[first.variable]
            if is_free and is_local and not any(map(_is_break, all_statements(between))):
                for statement in all_statements(between):
                    _substitute_in(statement, {first.variable: target})
                reads[target] += reads[first.variable] - 1
                first.variable = target
                block.remove(copy)


def _straighten(block: Block) -> None:
    """Move a loop's leading test into its `while`, and give an `if` with only an `else` the opposite test."""
    if block.head is ALWAYS and block.body:
        first = block.body[0]
        if (
            isinstance(first, Block)
            and len(first.body) == 1
            and _is_break(first.body[0])
            and not first.is_loop
        ):
            block.head = _opposite(first.head)
            del block.body[0]
    match block:
        case Block(
            keyword="if", body=[Block(keyword="if", otherwise=[]) as inner], otherwise=[], remarks=("", "")
        ):
            _straighten(inner)
            block.head = infix("and", block.head, inner.head, BOOL)
            block.body = inner.body
    if not block.is_loop and not block.body:
        block.head = _opposite(block.head)
        block.remarks = block.remarks[::-1]
        block.body = block.otherwise
        block.otherwise = []


def _opposite(condition: Code) -> Code:
    if isinstance(condition, Variable):
        # What it was computed from may be gone by now.
        condition.definition = None
    return negation(condition)
