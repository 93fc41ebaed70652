"""The command `poseidon-lab herbie`, which runs the lab's search but reads and writes Herbie's files.

Poseidon writes a file of FPCores (cores, for short), runs `herbie report` on it, and reads rewrites from the
results.json that Herbie leaves. The entry point is `report`, which writes results.json with the lab's own rewrites.
"""

import json
import math
from pathlib import Path
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, write_text
from poseidon_lab.frontends.fpcore import Core, core_kernel, read_cores
from poseidon_lab.inputs.distributions import Distribution, uniform
from poseidon_lab.ir.edits import typed
from poseidon_lab.ir.expr import Expr, var, variables
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.raising import Raiser
from poseidon_lab.ir.sexpr import Atom
from poseidon_lab.ir.values import Operand
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.explore import explore
from poseidon_lab.study.study import Study
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream import herbie_syntax

# Herbie's "cost-accuracy" has the [cost, bits of error] of the core as given, the same for the best answer, and a
# list of the other answers. This placeholder is for a core that has no answer.
_NO_COST_ACCURACY = [[1, 0], [1, 0], []]


def report(
    cores: Path, folder: Path, *, costs: CostModel | None, seed: int, timeout: float | None
) -> list[str]:
    """Search for rewrites of each core, and write them to results.json in `folder`.

    Return a line with the reason for each core that could not be read, explored or answered.
    """
    tests = []
    failures = []
    for core in read_cores(read_text(cores), cores.name):
        test = _unanswered_test(core)
        try:
            kernel = core_kernel(core)
            study = _explored(kernel, costs=costs, seed=seed, timeout=timeout)
            test |= _answers(kernel, study)
        except LabError as error:
            failures.append(f"core {core.name}: {error}")
        tests.append(test)
    write_text(folder / "results.json", json.dumps({"tests": tests}))
    return failures


def _unanswered_test(core: Core) -> dict[str, Any]:
    """Return the record, which Herbie calls a test, that says that the search failed on this core."""
    precision = core.properties.get(":precision")
    is_binary32 = isinstance(precision, Atom) and precision.text == "binary32"
    return {
        "name": core.name,
        "bits": 32 if is_binary32 else 64,
        "output": "#f",
        "status": "error",
        "cost-accuracy": _NO_COST_ACCURACY,
    }


def _explored(kernel: Kernel, *, costs: CostModel | None, seed: int, timeout: float | None) -> Study:
    """Return a study that has only rewrites, without guards. Poseidon tunes the precisions itself."""
    return explore(
        kernel,
        _uniform_inputs(kernel),
        cost_model=costs,
        seed=seed,
        time_budget=timeout,
        enable_pt=False,
        guard=False,
        progress=False,
        # Poseidon may be unable to evaluate an answer that has these functions.
        exclude=["erf", "erfc"],
    )


def _uniform_inputs(kernel: Kernel) -> dict[str, Distribution]:
    """Return a uniform distribution for each bounded argument, since Poseidon prices answers on uniform samples."""
    assert kernel.precondition
    return {
        name: uniform(lo, hi) for name, (lo, hi) in kernel.precondition.bounds.items() if hi - lo < math.inf
    }


def _answers(kernel: Kernel, study: Study) -> dict[str, Any]:
    """Return the fields of Herbie's record that hold the rewrites, with the most accurate as its output.

    Herbie's status is "imp-start" if it improved on the core as given, and "eq-start" if it found nothing better.
    """
    cost_and_error_by_text = {}
    for choice in _undominated_rewrites(study):
        cost_and_error_by_text[_herbie_text(kernel.canonical, choice)] = [choice.cost, choice.bits]
    if not cost_and_error_by_text:
        return {"status": "eq-start"}
    best, *others = cost_and_error_by_text
    as_given = [1, study.baseline.bits]
    alternatives = [[*cost_and_error_by_text[text], text] for text in others]
    cost_accuracy = [as_given, cost_and_error_by_text[best], alternatives]
    return {"output": best, "status": "imp-start", "cost-accuracy": cost_accuracy}


def _undominated_rewrites(study: Study) -> list[Choice]:
    """Return the exportable choices that are cheaper than every more accurate one, the most accurate first.

    The baseline can dominate a choice, but is not itself returned.
    """
    state = study._state
    exportable = [
        study._choice(picks) for picks in state.numbering.exportable(state.ranking.cheapest_first())
    ]
    undominated = []
    least_cost = math.inf
    for choice in sorted(exportable, key=lambda choice: choice.bits):
        if choice.cost < least_cost:
            least_cost = choice.cost
            is_baseline = not choice.rows
            if not is_baseline:
                undominated.append(choice)
    return undominated


def _herbie_text(function: Function, choice: Choice) -> str:
    """Write a choice as one of Herbie's expressions, which is an array if the core has several results."""
    names = unique_names(function)
    core_names = {names[param.value]: param.name for param in function.params}
    texts = [herbie_syntax.answer(expr, core_names) for expr in _result_expressions(function, choice)]
    if len(texts) == 1:
        return texts[0]
    formats = ":".join(type_.format.name for type_ in function.results)
    return f"(array<{formats}> {' '.join(texts)})"


def _result_expressions(function: Function, choice: Choice) -> list[Expr]:
    """Return each result as a typed expression of the arguments: the choice's rewrite, or else the code as written.

    This raises if a result is not an expression of the arguments alone, as happens with branches and loops.
    """
    rewrites: dict[Operand, Expr] = {}
    for pick in choice._picks:
        if replacement := pick.replacement:
            rewrites[replacement.output] = replacement.expr
    names = unique_names(function)
    argument_types = {names[param.value]: param.type for param in function.params}
    raiser = Raiser(function, {param.value: var(names[param.value]) for param in function.params})

    expressions = []
    exit_block = function.exit_block
    for result in exit_block.terminator.args:
        expr = rewrites.get(result)
        as_written = raiser.get(result)
        if expr is None and as_written is not None:
            expr = typed(as_written, result.type, argument_types, result.type)
        if expr is None or not set(variables(expr)) <= argument_types.keys():
            raise LabError("Only cores without branches and loops are answered.")
        expressions.append(expr)
    return expressions
