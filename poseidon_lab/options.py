"""The options of `explore`, grouped by the stage that reads them.

Each group is a frozen value whose fields have the names of the keywords. It checks them when it is made, except for
`weights` and `atol`, which are checked later, against the kernel's results.
"""

import difflib
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, get_type_hints

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.expr import operator_named
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BY_UPSTREAM_NAME

# Poseidon's default for -poseidon-num-samples.
UPSTREAM_SAMPLES = 1024


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise LabError(f"{name}= must be a whole number from {least} up, not {value!r}.")


@dataclass(frozen=True)
class RunOptions:
    """What concerns every stage."""

    seed: int
    # In seconds.
    time_budget: float | None
    progress: bool

    def __post_init__(self) -> None:
        check_count("seed", self.seed, least=0)
        seconds = self.time_budget
        if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
            raise LabError(f"time_budget= must be a number of seconds above 0, not {seconds!r}.")


@dataclass(frozen=True)
class ErrorOptions:
    """How the errors of a kernel's results combine into one figure."""

    # One for each result, or None for equal weights.
    weights: Sequence[float] | None
    # Below this size, a result's error counts as absolute.
    atol: float | None

    def __post_init__(self) -> None:
        if self.weights is not None:
            object.__setattr__(self, "weights", np.ravel(self.weights).tolist())


@dataclass(frozen=True)
class ProfileOptions:
    """How many points are profiled, and whether operations may be missing from a profile."""

    num_samples: int | None
    loose_coverage: bool

    def __post_init__(self) -> None:
        if self.num_samples is not None:
            check_count("num_samples", self.num_samples, least=1)

    @property
    def upstream_samples(self) -> int:
        """How many operand tuples are drawn from a profile's ranges, where that is done as Poseidon does it."""
        return self.num_samples or UPSTREAM_SAMPLES


@dataclass(frozen=True)
class PartitionOptions:
    """How the kernel is cut into subgraphs. These are Poseidon's flags of the same names."""

    min_uses_split: int
    min_ops_split: int
    aggressive_dce: bool

    def __post_init__(self) -> None:
        check_count("min_uses_split", self.min_uses_split, least=1)
        check_count("min_ops_split", self.min_ops_split, least=1)


@dataclass(frozen=True)
class RewriteOptions:
    """Which new expressions are searched for, and whether they are guarded."""

    enable_rewrites: bool
    enable_approximations: bool
    # The operators that no rewrite may use, under the names of the operator table.
    exclude: Iterable[str]
    guard: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", _operator_names(self.exclude))

    @property
    def allows_fma(self) -> bool:
        """Whether a fused multiply-add may be used, which exact products and cheap range reductions need."""
        return "fma" not in self.exclude


@dataclass(frozen=True)
class PrecisionOptions:
    """Which changes of format are tried. All but `formats` and `storage` are Poseidon's flags."""

    enable_pt: bool
    two_tier_step: int
    enable_three_tier: bool
    enable_multifloat: bool
    expansion_components: int
    formats: Iterable[str]
    storage: str | None

    def __post_init__(self) -> None:
        check_count("two_tier_step", self.two_tier_step, least=1)
        if self.expansion_components not in (2, 3, 4):
            raise LabError(f"expansion_components= must be 2, 3 or 4, not {self.expansion_components!r}.")
        if self.storage not in (None, "binary32"):
            raise LabError(f"storage= must be 'binary32' or None, not {self.storage!r}.")
        object.__setattr__(self, "formats", _format_names(self.formats))


@dataclass(frozen=True)
class ModelOptions:
    """Which model prices the candidates."""

    model: str
    strict_mode: bool

    def __post_init__(self) -> None:
        if self.model not in ("measured", "poseidon"):
            raise LabError(f"model= must be 'measured' or 'poseidon', not {self.model!r}.")


@dataclass(frozen=True)
class Options:
    run: RunOptions
    errors: ErrorOptions
    profile: ProfileOptions
    partition: PartitionOptions
    rewrites: RewriteOptions
    precision: PrecisionOptions
    pricing: ModelOptions

    @property
    def follows_upstream(self) -> bool:
        """Whether the lab is to reproduce Poseidon's numbers, and so offers only what Poseidon would."""
        return self.pricing.model == "poseidon"

    def to_keywords(self) -> dict[str, Any]:
        """Return the options as keywords of `explore`."""
        return {name: value for group in asdict(self).values() for name, value in group.items()}

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        """Return the options for keywords of `explore`. Keywords that belong to no group are ignored."""
        groups: list[Any] = list(get_type_hints(cls).values())
        return cls(*(group(*(keywords[field.name] for field in fields(group))) for group in groups))


def _listed(names: Iterable[str]) -> list[str]:
    """Return the names as a list. A single name may be given bare."""
    return [names] if isinstance(names, str) else list(names)


def _operator_names(given: Iterable[str]) -> tuple[str, ...]:
    """Return the table's names for operators that may be given by their symbols, such as "/", sorted."""
    names = sorted({operator_named(str(name), 2) for name in _listed(given)})
    for name in names:
        if name not in OPERATORS and name != "if":
            similar = difflib.get_close_matches(name, list(OPERATORS), 1)
            hint = f" Is it {similar[0]!r}?" if similar else ""
            raise LabError(f"exclude= names {name!r}, which is no operator.{hint}")
    return tuple(names)


def _format_names(given: Iterable[str]) -> tuple[str, ...]:
    """Return Poseidon's spelling of formats that may be given in any case."""
    spellings = {name.lower(): name for name in BY_UPSTREAM_NAME}
    names = _listed(given)
    for name in names:
        if str(name).lower() not in spellings:
            raise LabError(f"formats= names {name!r}, but the formats are {', '.join(BY_UPSTREAM_NAME)}.")
    return tuple(spellings[name.lower()] for name in names)
