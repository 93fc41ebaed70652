"""Tools for one call of a kernel: its trace, and the growth of the error in its loops."""

import math
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from poseidon_lab.analysis.chart import Chart
from poseidon_lab.errors import LabError
from poseidon_lab.frontends import loading
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Phi, Select
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.plots.lessons import growth_plot
from poseidon_lab.study import tracing
from poseidon_lab.study.choice import Choice


def trace(kernel: Any, point: Any) -> tracing.Trace:
    """Trace one call of a kernel or a choice, at a dict of arguments, and find the step that loses the digits.

    >>> traced = lab.teach.trace(lambda x: math.sqrt(x + 1) - math.sqrt(x), {"x": 1e12})
    >>> traced.explanation
    'Cancellation...'
    """
    if isinstance(kernel, Choice):
        return kernel.trace(point)
    domain = bind(loading.kernel(kernel), point)
    points = domain.draw(np.random.default_rng(0), count=1)
    return tracing.trace(domain.kernel.body, points, index=0)


def error_growth(kernel: Any, point: Any) -> Chart:
    """Chart the relative error of each variable that a loop carries, pass by pass, in one call.

    >>> source = '''
    ... def tenths(n):
    ...     total = 0.0
    ...     for _ in range(n):
    ...         total += 0.1
    ...     return total
    ... '''
    >>> last = lab.teach.error_growth(source, {"n": 10}).to_frame().iloc[-1]
    >>> print(last["variable"], last["pass"], last["computed"])
    total 10 0.9999999999999999
    """
    import pandas as pd

    traced = trace(kernel, point)
    variables = _loop_carried_variables(traced._function)
    passes = Counter[str]()
    rows = []
    for step in traced._steps:
        if name := variables.get(step.instr.value):
            passes[name] += 1
            error = _relative_error(step.computed, step.exact)
            rows.append([name, passes[name], step.computed, step.exact, error])
    if not rows:
        raise LabError("At this point no loop carries a float from pass to pass, so no error can grow.")
    columns = ["variable", "pass", "computed", "exact", "relative_error"]
    return Chart(pd.DataFrame(rows, columns=columns), growth_plot)


def _relative_error(computed: float, exact: float) -> float:
    if exact == 0:
        return math.nan
    return abs(computed - exact) / abs(exact)


def _loop_carried_variables(function: Function) -> dict[Value, str]:
    """Map each value that a loop hands to its next pass to the name of the variable that holds it."""
    generated_names = unique_names(function)
    variables = {}
    # The set is shared, so a value that feeds several phis is named after the first of them.
    visited: set[Value] = set()
    for header, loop_blocks in cfg.loops(function).items():
        for phi in function.block[header].phis:
            for update in _updates_of(phi, function, loop_blocks, visited):
                variables[update] = function.names.get(update.id, generated_names[phi.value])
    return variables


def _updates_of(
    phi: Phi, function: Function, loop_blocks: Container[int], visited: set[Value]
) -> Iterator[Value]:
    """Yield the values that the loop computes for a phi of its header, looking through phis and selects.

    Values that are already in `visited` are skipped, and every value that is reached is added to `visited`.
    """
    pending: list[Operand] = [phi.value]
    while pending:
        value = pending.pop()
        if not isinstance(value, Value) or value in visited or function.home[value] not in loop_blocks:
            continue
        visited.add(value)
        match function.definition[value]:
            case Phi(args=incoming):
                pending += incoming
            case Select() as select:
                pending += [select.if_true, select.if_false]
            case _:
                yield value
