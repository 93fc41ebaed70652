"""`poseidon-lab herbie`: the lab's search, behind the command line and the files of Herbie."""

import json
from pathlib import Path
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, write_text
from poseidon_lab.frontends.fpcore import Core, core_kernel, read_cores
from poseidon_lab.inputs.distributions import uniform
from poseidon_lab.ir.edits import typed
from poseidon_lab.ir.expr import Expr, var, variables
from poseidon_lab.ir.function import Operand
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.raising import Raiser
from poseidon_lab.ir.sexpr import Atom
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.explore import explore
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream.herbie_syntax import answer


def report(cores: Path, folder: Path, costs: CostModel | None, seed: int, timeout: float | None) -> list[str]:
    """Writes results.json. Returns why some cores got no answer."""
    tests, failures = [], []
    for core in read_cores(read_text(cores), cores.name):
        precision = core.properties.get(":precision")
        bits = 32 if isinstance(precision, Atom) and precision.text == "binary32" else 64
        test = {
            "name": core.name,
            "bits": bits,
            "output": "#f",
            "status": "error",
            "cost-accuracy": [[1, 0], [1, 0], []],
        }
        try:
            test |= _search(core, costs, seed, timeout)
        except LabError as error:
            failures.append(f"core {core.name}: {error}")
        tests.append(test)
    write_text(folder / "results.json", json.dumps({"tests": tests}))
    return failures


def _search(core: Core, costs: CostModel | None, seed: int, timeout: float | None) -> dict[str, Any]:
    kernel = core_kernel(core)
    assert kernel.precondition
    # Poseidon prices an answer on uniform samples of these ranges, so it is searched on such samples.
    inputs = {
        name: uniform(*ends)
        for name, ends in kernel.precondition.bounds.items()
        if ends[1] - ends[0] < float("inf")
    }
    options = {"enable_pt": False, "guard": False, "progress": False, "exclude": ["erf", "erfc"]}
    study = explore(kernel, inputs, cost_model=costs, seed=seed, time_budget=timeout, **options)  # type: ignore[arg-type]
    exportable = study._state.numbering.exportable(study._state.ranking.cheapest_first())
    choices = sorted(map(study._choice, exportable), key=lambda choice: choice.bits)
    useful = [
        c for i, c in enumerate(choices) if c.rows and all(c.cost < other.cost for other in choices[:i])
    ]
    entries = {_text(kernel, choice): [choice.cost, choice.bits] for choice in useful}
    if not entries:
        return {"status": "eq-start"}
    best, *others = entries
    costs_and_bits = [[1, study.baseline.bits], entries[best], [[*entries[text], text] for text in others]]
    return {"output": best, "status": "imp-start", "cost-accuracy": costs_and_bits}


def _text(kernel: Kernel, choice: Choice) -> str:
    function, changes = kernel.canonical, (pick.replacement for pick in choice._picks)
    replaced: dict[Operand, Expr] = {change.output: change.expr for change in changes if change}
    names = unique_names(function)
    raiser = Raiser(function, {param.value: var(names[param.value]) for param in function.params})
    types, parts = {names[p.value]: p.type for p in function.params}, []
    for result in function.blocks[-1].instrs[-1].args:
        written = raiser.get(result)
        expr = replaced.get(result) or (written and typed(written, result.type, types, result.type))
        if expr is None or not set(variables(expr)) <= types.keys():
            raise LabError("Only cores without branches and loops are answered.")
        parts.append(answer(expr, {names[param.value]: param.name for param in function.params}))
    formats = ":".join(type_.format.name for type_ in function.results)
    return parts[0] if len(parts) == 1 else f"(array<{formats}> {' '.join(parts)})"
