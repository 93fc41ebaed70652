"""Has a pointer that walks along an array count elements. The C front end counts its bytes, and divides at each use."""

from dataclasses import replace

from poseidon_lab.emit.tidying.integers import emit_linear, linear
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, IntegerOperation, Phi
from poseidon_lab.ir.values import Const, Operand, Value, integer


def with_element_counters(function: Function) -> Function:
    for header in cfg.loops(function):
        for value in [phi.value for phi in function.block[header].phis]:
            phi = function.definition_of(value)
            if isinstance(phi, Phi) and (size := _element_size(function, phi)):
                function = _without_exact_divisions(_in_elements(function, phi, size), size)
    return function


def _element_size(function: Function, phi: Phi) -> int | None:
    """Return the one number by which a nameless counter is divided, if its start and its step are multiples of it."""
    divisions = [instr for instr in function.instructions() if instr.op == "idiv"]
    divisors = {instr.args[1] for instr in divisions if phi.value in linear(instr.args[0], function)}
    if phi.value.id in function.names or len(phi.args) != 2 or len(divisors) != 1:
        return None
    (size,) = divisors
    start, following = phi.args
    increment = function.definition_of(following)
    if not increment or increment.op != "iadd" or increment.flags or increment.args[0] != phi.value:
        return None
    step = increment.args[1]
    if not (isinstance(size, Const) and isinstance(start, Const) and isinstance(step, Const)):
        return None
    is_private = len(function.users[increment.value]) == 1
    if not is_private or size.value <= 1 or start.value % size.value or step.value % size.value:
        return None
    return int(size.value)


def _in_elements(function: Function, phi: Phi, size: int) -> Function:
    """Return the function with a counter that is `size` times smaller. Its readers multiply it again."""
    builder = Builder.editing(function)
    header = function.home[phi.value]
    start, following = phi.args
    increment = function.definition_of(following)
    assert increment and isinstance(start, Const) and isinstance(increment.args[1], Const)
    counter = builder.value(phi.value.type)
    step = integer(int(increment.args[1].value) // size)

    # The step stands on the edge back to the header. Ahead of the loop's last test, it leaves that edge empty.
    home = function.home[increment.value]
    sources = cfg.predecessors(function)[home]
    is_on_edge = home != header and len(sources) == 1 and home == phi.sources[1]
    builder.blocks[home] = [instr for instr in builder.blocks[home] if instr is not increment]
    builder.blocks[sources[0] if is_on_edge else home].insert(-1, increment.with_args((counter, step)))

    new_phi = replace(phi, args=(integer(int(start.value) // size), following), result=counter)
    in_bytes = IntegerOperation("imul", (counter, integer(size)), phi.value)
    instrs: list[Instr] = [new_phi if instr is phi else instr for instr in builder.blocks[header]]
    instrs.insert(len(function.block[header].phis), in_bytes)
    builder.blocks[header] = instrs
    return builder.finish(function.name, function.results)


def _without_exact_divisions(function: Function, size: int) -> Function:
    """Write (8 * i + 16) // 8 as i + 2, if 8 is the size."""
    builder = Builder.extending(function)
    quotients: dict[Value, Operand] = {}

    def visit(instr: Instr) -> None:
        if instr.op == "idiv" and instr.args[1] == integer(size):
            terms = linear(instr.args[0], function)
            if all(factor % size == 0 for factor in terms.values()):
                smaller = {value: factor // size for value, factor in terms.items()}
                quotients[instr.value] = emit_linear(builder, smaller)
                return
        builder.append(instr)

    builder.copy(function, visit)
    draft = builder.finish(function.name, function.results)
    return passes.remove_dead_code(passes.replace_values(draft, quotients))
