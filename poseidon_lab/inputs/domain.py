"""A kernel's arguments bound to the user's inputs."""

import difflib
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.inputs.distributions import Distribution, InOut, Output, all_floats, uniform
from poseidon_lab.inputs.tables import SUFFIXES, from_columns, from_file
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.kernel import ArgumentType, Kernel
from poseidon_lab.ir.types import F32, I64, Array
from poseidon_lab.targets.calling import as_argument
from poseidon_lab.targets.labels import aligned, is_pandas
from poseidon_lab.targets.masks import masked_points, unmasked
from poseidon_lab.targets.points import Points


@dataclass(frozen=True, eq=False)
class Domain:
    kernel: Kernel
    # Data has one row per point, or one row for all.
    sources: Mapping[str, Distribution | Array]
    output_shapes: Mapping[str, tuple[int, ...]]
    where: Callable[..., Any] | None = field(default=None, repr=False)
    # The inputs as the user gave them. With none, the kernel's precondition stands in.
    given: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # How many rows of the data were left out because a value in them is masked or missing.
    masked: int = 0

    @property
    def rows(self) -> int | None:
        """How many points there are, or None if any number can be drawn."""
        lengths = [len(source) for source in self.sources.values() if isinstance(source, np.ndarray)]
        longest = max(lengths, default=1)
        return longest if longest > 1 or len(lengths) == len(self.sources) else None

    @property
    def elements(self) -> int:
        """How many numbers one point holds."""
        return sum(math.prod(_shape(source)) for source in self.sources.values())

    def draw(self, rng: np.random.Generator, count: int) -> Points:
        """`count` new points, or with data, all of its rows."""
        count, arrays = self.rows or count, {}
        for param in self.kernel.body.params:
            source = self.sources[param.name]
            arrays[param.name] = (
                source.draw(rng, count, param.type) if isinstance(source, Distribution) else source
            )
        return Points(count, arrays)

    def range_of(self, param: Param) -> tuple[float, float]:
        """The declared range, or that of the data."""
        source = self.sources[param.name]
        if isinstance(source, Distribution):
            lo, hi = source.ends(param.type)
            return float(lo), float(hi)
        finite = source[np.isfinite(source)]
        return (float(finite.min()), float(finite.max())) if finite.size else (-math.inf, math.inf)

    def accepted_by_where(self, points: Points) -> Array:
        if self.where is None:
            return np.ones(points.count, bool)
        wanted = list(inspect.signature(self.where).parameters)
        inputs = [name for name in self.sources if name not in self.output_shapes]
        if not set(wanted) <= set(inputs):
            if len(wanted) != len(inputs):
                raise LabError(
                    f"where= takes ({', '.join(wanted)}), but the inputs are ({', '.join(inputs)})."
                )
            wanted = inputs
        columns = [points.column(name) for name in wanted]
        try:
            with np.errstate(all="ignore"):
                return np.array(
                    [bool(self.where(*(c[i] for c in columns))) for i in range(points.count)], bool
                )
        except Exception as error:
            raise LabError(f"where= raised {type(error).__name__}: {error}") from error

    def __str__(self) -> str:
        def text(source: Distribution | Array) -> str:
            if isinstance(source, Distribution):
                return f"~ {source}"
            return f"= {source.item():g}" if source.size == 1 else "from data"

        if self.kernel.body.params and not self.sources:
            return "its profiled ranges"
        parts = [f"{name} {text(s)}" for name, s in self.sources.items() if name not in self.output_shapes]
        precondition = self.kernel.precondition
        conditions = ["where="] * (self.where is not None) + [":pre"] * bool(
            precondition and precondition.test
        )
        return ", ".join(parts) + (f", under {' and '.join(conditions)}" if conditions else "")

    def __getstate__(self) -> dict[str, Any]:
        # A lambda cannot be pickled, and a finished study draws no more points.
        return {**vars(self), "where": self.where and lost_predicate}


def _shape(source: Distribution | Array) -> tuple[int, ...]:
    return source.shape if isinstance(source, Distribution) else source.shape[1:]


def lost_predicate() -> bool:
    raise LabError("it was not stored with the study; pass where= again")


def bind(
    kernel: Kernel,
    inputs: Any,
    where: Callable[..., Any] | None = None,
    adapt: bool = True,
    defaults: Mapping[str, Any] | None = None,
) -> Domain:
    """With `adapt`, the kernel takes on the types that the inputs show, such as binary32."""
    if where is not None and not callable(where):
        raise LabError("where= must be a function of the inputs, such as lambda a, b: a < b.")
    given = {**(defaults or {}), **by_name(kernel, inputs)}
    if adapt:
        shown = {name: _argument_type(spec) for name, spec in given.items()}
        kernel = kernel.specialized({name: shown[name] for name in shown if shown[name] != ArgumentType()})
    for param in (param for param in kernel.body.params if param.extent):
        spec = given.get(param.name, Output((param.extent or 0,)) if param.written else None)
        spec = _range(param.name, spec) if isinstance(spec, tuple) else spec
        if spec is not None:
            whole = isinstance(spec, Distribution) and not spec.shape
            given[param.name] = replace(spec, shape=(param.extent,)) if whole else spec
    outputs = {name: spec.shape for name, spec in given.items() if isinstance(spec, Output)}
    data = _aligned_data(kernel, given)
    sources: dict[str, Distribution | Array] = {}
    for param in kernel.body.params:
        if param.made:
            outputs[param.name] = param.made_shape({name: _shape(own) for name, own in sources.items()})
            sources[param.name] = _source(kernel, param, Output(outputs[param.name]))
        else:
            spec = given[param.name] if param.name in given else _missing(kernel, param)
            if param.name in data:
                own = unmasked(param, data[param.name])
                spec = replace(spec, values=own) if isinstance(spec, InOut) else own
            sources[param.name] = _source(kernel, param, spec, copy=not isinstance(inputs, str | PathLike))
    lengths = {name: len(s) for name, s in sources.items() if isinstance(s, np.ndarray) and len(s) > 1}
    if len(set(lengths.values())) > 1:
        listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise LabError(f"The inputs' lengths do not match: {listing} points.")
    return _without_masked_rows(Domain(kernel, sources, outputs, where, given), data)


def _aligned_data(kernel: Kernel, given: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs that are numbers, with pandas objects as aligned arrays that are masked where they have gaps."""
    ranks = {param.name: param.rank for param in kernel.body.params}
    values = {name: spec.values if isinstance(spec, InOut) else spec for name, spec in given.items()}
    data = {name: v for name, v in values.items() if not isinstance(v, Distribution | Output | tuple)}
    return aligned(data, ranks)


def _without_masked_rows(domain: Domain, data: Mapping[str, Any]) -> Domain:
    params = [p for p in domain.kernel.body.params if _has_masked(data.get(p.name))]
    if not params:
        return domain
    masked = np.zeros(domain.rows or 1, bool)
    for param in params:
        masked |= masked_points(data[param.name], param.rank).ravel()
    names = " or ".join(param.name for param in params)
    if masked.all():
        raise LabError(f"No point is left: in each, {names} has a value that is masked or missing.")
    count = int(masked.sum())
    warn(
        f"{count:,} of {len(masked):,} rows are left out, because {names} is masked or missing there.",
        stacklevel=4,
    )
    sources = {
        name: source[~masked] if isinstance(source, np.ndarray) and len(source) > 1 else source
        for name, source in domain.sources.items()
    }
    return replace(domain, sources=sources, masked=count)


def _has_masked(value: Any) -> bool:
    return bool(np.ma.isMaskedArray(value) and value.mask.any())


def without_inputs(kernel: Kernel) -> Domain:
    """For a kernel that is known only through a profile."""
    return Domain(kernel, {}, {p.name: (p.extent,) for p in kernel.body.buffers if p.extent})


def by_name(kernel: Kernel, inputs: Any) -> dict[str, Any]:
    names = kernel.arguments
    if isinstance(inputs, str | PathLike):
        return from_file(Path(inputs), kernel.body.params)
    if hasattr(inputs, "columns"):
        return from_columns(inputs, kernel.body.params)
    if inputs is not None and not isinstance(inputs, Mapping):
        raise LabError(
            f"The inputs must be a dict by argument name, such as {{{(*names, 'x')[0]!r}: (0, 1)}}, "
            f"a DataFrame or a file; this is a {type(inputs).__name__}."
        )
    given = {str(name): spec for name, spec in (inputs or {}).items()}
    for name in given:
        if name not in names:
            close = difflib.get_close_matches(name.lower(), [n for n in names if n not in given], 1, 0.4)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise LabError(f"{kernel.name} has no argument {name!r}; it takes ({', '.join(names)}).{hint}")
    for param in kernel.body.params:
        spec = given.get(param.name)
        if isinstance(spec, PathLike) or (isinstance(spec, str) and spec.lower().endswith(SUFFIXES)):
            given |= from_file(Path(spec), [replace(param, default=None, written=False)])
    return given


def _argument_type(spec: Any) -> ArgumentType:
    if isinstance(spec, InOut):
        return _argument_type(spec.values)
    if isinstance(spec, Distribution | Output):
        return ArgumentType(rank=len(spec.shape))
    dtype = getattr(spec, "dtype", "")
    if is_pandas(spec):
        # A nullable column names the type of its values apart.
        dtype = getattr(dtype, "numpy_dtype", dtype)
    return ArgumentType(F32 if str(dtype) == "float32" else None)


def _missing(kernel: Kernel, param: Param) -> Any:
    if param.default is not None:
        return param.default
    if kernel.precondition is None:
        example = (
            "lab.output(3)" if param.written else "lab.uniform(0, 1, shape=3)" if param.rank else "(0, 1)"
        )
        raise LabError(
            f"The input for {param.name} is missing. Give one, such as {{{param.name!r}: {example}}}."
        )
    lo, hi = kernel.precondition.bounds.get(param.name, (-math.inf, math.inf))
    if lo > hi:
        raise LabError(f"{kernel.name} has no valid point: its :pre allows no value of {param.name}.")
    return all_floats(lo, hi)


def _range(name: str, ends: tuple[Any, ...]) -> Distribution:
    if len(ends) != 2:
        raise LabError(
            f"{name}: a tuple is a range (lo, hi), but this has {len(ends)} items. A list is data."
        )
    try:
        return uniform(*ends)
    except LabError as error:
        raise LabError(f"{name}: {error}") from None


def _source(kernel: Kernel, param: Param, spec: Any, copy: bool = True) -> Distribution | Array:
    """Data that the user could change later needs a `copy`. What the lab read from a file does not."""
    name = param.name
    if isinstance(spec, Output | InOut) and not param.written:
        raise LabError(f"{name} is given as a buffer, but {kernel.name} never writes to it.")
    if isinstance(spec, InOut):
        spec = spec.values
    if isinstance(spec, tuple):
        spec = _range(name, spec)
    if isinstance(spec, Distribution | Output) and len(spec.shape) != param.rank:
        raise LabError(
            f"{name} has {param.rank} axes in the kernel, but its input has shape {spec.shape}. "
            f"Give it as many, as in lab.uniform(0, 1, shape={(3,) * param.rank})."
        )
    if isinstance(spec, Output):
        return np.zeros((1, *spec.shape), param.type.dtype)
    if isinstance(spec, Distribution):
        if param.type is I64 and np.greater(*spec.ends(I64)):
            raise LabError(f"{name} is an integer in the kernel, but {spec} holds none.")
        return spec
    data = as_argument(param, spec)
    if not data.size:
        raise LabError(f"The input for {name} is an empty array. Give at least one value.")
    rows = data.reshape(-1, *data.shape[data.ndim - param.rank :])
    return np.array(rows, order="C") if copy else np.ascontiguousarray(rows)
