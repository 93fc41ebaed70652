"""Turns a site into a problem for the rewrite search: an expression, and all that is known of its inputs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from poseidon_lab.candidates.algebra.problem import Columns, Problem, length
from poseidon_lab.candidates.context import Setting
from poseidon_lab.candidates.sites import Site
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.edits import typed_operations
from poseidon_lab.ir.expr import Expr, var, walk
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.raising import Raiser, conjunction, conjuncts
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import observed_range
from poseidon_lab.targets.points import Points


def problem_for(site: Site, setting: Setting) -> Problem:
    """Return the site's expression with its operands, their ranges, and every condition that holds where it runs."""
    subgraph = site.subgraph
    function = subgraph.function
    names = subgraph.names
    inputs = {value: names[value] for value in subgraph.inputs if names[value] in site.columns}
    # The inputs that are scalar arguments of the kernel, which conditions on the arguments speak of.
    params = {param: inputs[param.value] for param in function.params if param.value in inputs}
    raiser = Raiser(function, {value: var(name) for value, name in inputs.items()})
    where = None
    if setting.domain.where and params:
        where = _where(setting, params)
    return Problem(
        expr=site.expr,
        written=typed_operations(subgraph, {})[site.output],
        type=site.output.type,
        columns=site.columns,
        exact=site.exact,
        box={name: known_range(value, value.type.dtype, setting) for value, name in inputs.items()},
        costs=setting.costs.for_search(),
        path=raiser.path_condition(function.home[site.output]),
        precondition=_precondition(setting.domain, params),
        where=where,
        exclude=setting.exclude,
    )


def is_declared(value: Value, site: Site, setting: Setting) -> bool:
    """Whether the user stated the range of this input, which is otherwise only observed."""
    return _argument_behind(value, setting) is not None


def _argument_behind(value: Value, setting: Setting) -> Param | None:
    """Return the read-only argument that the value is, or is an element or a conversion of."""
    function = setting.domain.kernel.canonical
    source = value
    while instr := function.definition.get(source):
        if instr.op not in ("load", "cast") or not instr.value.type.is_float:
            break
        if not isinstance(instr.args[0], Value):
            break
        source = instr.args[0]
    for param in function.params:
        if param.value == source and param.name in setting.domain.sources and not param.written:
            return param
    return None


def known_range(value: Value, dtype: np.dtype[Any], setting: Setting) -> tuple[float, float]:
    """Return the declared range of an input, or else the one that was seen, as finite floats of its format."""
    if param := _argument_behind(value, setting):
        ends = _declared_range(param, setting.domain)
    else:
        ends = observed_range(setting.profile, value)
    largest = float(np.finfo(dtype).max)
    lo, hi = np.clip(list(ends), -largest, largest).astype(dtype)
    return float(lo), float(hi)


def _declared_range(param: Param, domain: Domain) -> tuple[float, float]:
    """Return the range that the user gave, within the bounds of the kernel's precondition if points are drawn."""
    lo, hi = domain.range_of(param)
    precondition = domain.kernel.precondition
    if precondition and isinstance(domain.sources[param.name], Distribution):
        least, most = precondition.bounds.get(param.name, (lo, hi))
        return max(lo, least), min(hi, most)
    return lo, hi


def _precondition(domain: Domain, params: Mapping[Param, str]) -> Expr | None:
    """Return the terms of the kernel's precondition that speak of these arguments alone."""
    precondition = domain.kernel.precondition
    if precondition is None or precondition.test is None:
        return None
    test = precondition.test
    names = {param.name: name for param, name in params.items()}
    # Any other argument gets a name that no input can have.
    variables = {param.value: var(names.get(param.name, f"<{param.name}>")) for param in test.params}
    returned = Raiser(test, variables).get(test.exit_block.terminator.args[0])
    # The test returns `1 if condition else 0`.
    terms = conjuncts(returned.args[0]) if returned and returned.op == "if" else []
    known = {var(name) for name in names.values()}
    return conjunction([term for term in terms if _variables(term) <= known])


def _variables(expr: Expr) -> set[Expr]:
    return {node for node in walk(expr) if node.op == "var"}


def _where(setting: Setting, params: Mapping[Param, str]) -> Callable[[Columns], Array]:
    """Return the user's `where=` as a test of a site's inputs. Sampled points fill in the other arguments."""

    def accepts(columns: Columns) -> Array:
        assert setting.points
        others = setting.points.take(np.arange(length(columns)) % setting.points.count)
        arrays = {**others.arrays, **{param.name: columns[name] for param, name in params.items()}}
        return setting.domain.accepted_by_where(Points(others.count, arrays))

    return accepts
