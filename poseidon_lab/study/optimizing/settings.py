"""The keywords of `lab.optimize`, which are checked when a function is decorated."""

import difflib
import inspect
import types
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from poseidon_lab.calls.watching import watched_variables
from poseidon_lab.errors import LabError
from poseidon_lab.options import Options, check_count
from poseidon_lab.solve.picking import Targets
from poseidon_lab.study.checking.measuring import limits_of
from poseidon_lab.study.explore import explore
from poseidon_lab.targets.costs import CostModel, read_cost_model
from poseidon_lab.targets.cpu.threads import checked_threads
from poseidon_lab.targets.registry import target_named

# These keywords of `explore` are for compiled code, which has no Python calls to record.
_FOR_COMPILED_CODE = ("profile", "launch")
# These change how a search runs, and nothing that it finds.
_NOT_IN_THE_KEY = ("progress", "workers")


@dataclass(frozen=True, eq=False)
class Settings:
    targets: Targets
    min_points: int
    threads: int
    # This has every keyword of `explore` that a decorated function can have.
    options: Mapping[str, Any]

    @property
    def wanted(self) -> str:
        """The targets as the user wrote them, such as "tau=1e-09"."""
        return ", ".join(f"{name}={limit:g}" for name, limit in self.targets.given.items())

    def key(self) -> list[Any]:
        """Return plain data that changes with whatever in the settings could change a pick."""
        options = {name: value for name, value in self.options.items() if name not in _NOT_IN_THE_KEY}
        if options["cost_model"]:
            options["cost_model"] = options["cost_model"].to_csv()
        if options["where"]:
            options["where"] = _predicate_key(options["where"])
        targets = {name: float(limit) for name, limit in self.targets.given.items()}
        return [targets, self.threads, options]


def read_settings(
    tau: float | None, max_ulp: float | None, min_points: int, threads: int, given: Mapping[str, Any]
) -> Settings:
    """Return the settings, or raise a LabError that names the keyword which is wrong."""
    if tau is None and max_ulp is None:
        raise LabError("optimize needs the accuracy to keep, as in @lab.optimize(tau=1e-9) or max_ulp=4.")
    check_count("min_points", min_points, least=1)
    return Settings(
        limits_of(tau, max_ulp), int(min_points), checked_threads(threads), _explore_options(given)
    )


def _explore_options(given: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(explore).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    for name in _FOR_COMPILED_CODE:
        del defaults[name]
    for name in given.keys() - defaults.keys():
        similar = difflib.get_close_matches(name, ["tau", "max_ulp", "min_points", *defaults], 1)
        hint = f" Is it {similar[0]}=?" if similar else ""
        raise LabError(f"optimize takes no {name}=.{hint}")

    options: dict[str, Any] = defaults | {"progress": False} | dict(given)
    if options["enable_approximations"] is None:
        options["enable_approximations"] = options["enable_rewrites"]
    options |= Options.from_keywords(options).to_keywords()
    target_named(options["target"])
    if options["workers"] is not None:
        check_count("workers", options["workers"], least=1)
    if options["atol"] is not None:
        _check_sizes("atol", options["atol"])
    if options["weights"] is not None:
        _check_sizes("weights", options["weights"])
    if not isinstance(options["where"], types.FunctionType | None):
        raise LabError("where= must be a plain function or a lambda, whose code goes into the cache's key.")
    if isinstance(options["cost_model"], str | PathLike):
        options["cost_model"] = read_cost_model(options["cost_model"])
    if not isinstance(options["cost_model"], CostModel | None):
        raise LabError("cost_model= must be the path of a CSV file.")
    return options


def _check_sizes(name: str, given: Any) -> None:
    values = np.asarray(given)
    if values.dtype.kind not in "fiu" or not np.all(np.isfinite(values) & (values >= 0)):
        raise LabError(f"{name}= takes only finite numbers of 0 or more, not {given!r}.")


def _predicate_key(predicate: types.FunctionType) -> list[Any]:
    """Return the code of `where=`, with the helpers and the values that it may read."""
    variables = [(each.name, _content(each.expected)) for each in watched_variables(predicate, set())]
    return [_content(predicate), variables]


def _content(value: Any) -> Any:
    if isinstance(value, types.FunctionType):
        return [bytecode_of(value.__code__), repr(value.__defaults__)]
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def bytecode_of(code: types.CodeType) -> list[Any]:
    """Return plain data that changes with what the code does, and not with its place in its file."""
    constants: list[Any] = []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            constants.append(bytecode_of(constant))
        elif isinstance(constant, frozenset):
            # The order of a set differs from one process to the next.
            constants.append(sorted(map(repr, constant)))
        else:
            constants.append(repr(constant))
    return [code.co_code.hex(), code.co_names, code.co_varnames, constants]
