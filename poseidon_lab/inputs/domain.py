"""A kernel's arguments bound to the user's inputs.

A "spec" is what the user gave for one argument, such as a range, a distribution, data or a buffer. Binding turns it
into a "source" of values, which is a distribution or an array of data. A "buffer" is an array that the kernel
writes.
"""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.inputs.distributions import Distribution, InOut, Output
from poseidon_lab.inputs.sources import (
    Source,
    argument_shape,
    argument_type,
    default_spec,
    has_several_rows,
    make_source,
    with_declared_extent,
)
from poseidon_lab.inputs.stand_in import Kind, StandIn
from poseidon_lab.inputs.tables import SUFFIXES, from_columns, from_file
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.kernel import ArgumentType, Kernel
from poseidon_lab.ir.types import I64, Array
from poseidon_lab.targets.labels import aligned
from poseidon_lab.targets.masks import masked_points, unmasked
from poseidon_lab.targets.outputs import made_shape
from poseidon_lab.targets.points import Points

# A misspelt name gets a hint at this similarity. It is below difflib's 0.6 because arguments have short names.
_HINT_SIMILARITY = 0.4


@dataclass(frozen=True, eq=False)
class Domain:
    """The points at which a kernel is studied: a source of values for each argument, and a condition on them."""

    kernel: Kernel
    sources: Mapping[str, Source]
    # The shapes of the buffers that start as zeros, and so are no inputs.
    output_shapes: Mapping[str, tuple[int, ...]]
    where: Callable[..., Any] | None = field(default=None, repr=False)
    # The specs, by argument. If there are none, the kernel's precondition stands in.
    given: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # How many rows of the data were left out because a value in them is masked or missing.
    masked: int = 0
    # This is set if the sources are not the user's own calls, but points that were made from them.
    stand_in: StandIn | None = None

    @property
    def surrogate(self) -> StandIn | None:
        """What is known of the real calls, if the sources are only small windows of them."""
        return self.stand_in if self.stand_in and self.stand_in.kind is Kind.SURROGATE else None

    def real_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape that an argument has in one of the user's calls."""
        return self.stand_in.shapes[name] if self.stand_in else argument_shape(self.sources[name])

    def real_value(self, name: str) -> Any:
        """Return the value that a constant has in the user's calls. In a window, a count is smaller."""
        source = self.sources[name]
        assert isinstance(source, np.ndarray)
        if self.surrogate and source.dtype.kind == "i":
            return int(self.surrogate.ranges[name][1])
        return source.item()

    def varies_as_data(self, name: str) -> bool:
        """Whether the spec of an argument has a value for each of several points."""
        source = self.sources[name]
        if self.stand_in and self.stand_in.calls and not self.stand_in.lacks_inputs:
            return has_several_rows(source) and has_several_rows(self.stand_in.calls.arrays[name])
        return has_several_rows(source)

    @property
    def rows(self) -> int | None:
        """How many points the data gives, or None if any number of points can be drawn.

        A single row of data is shared by all points, so it limits them only if no argument is drawn.
        """
        lengths = [len(source) for source in self.sources.values() if isinstance(source, np.ndarray)]
        longest = max(lengths, default=1)
        is_all_data = len(lengths) == len(self.sources)
        return longest if longest > 1 or is_all_data else None

    @property
    def elements(self) -> int:
        """How many numbers one point holds."""
        return sum(math.prod(argument_shape(source)) for source in self.sources.values())

    @property
    def _input_names(self) -> list[str]:
        return [name for name in self.sources if name not in self.output_shapes]

    def draw(self, rng: np.random.Generator, count: int) -> Points:
        """Draw `count` new points. If the domain has rows of data, return a point for each row instead."""
        count = self.rows or count
        arrays = {}
        for param in self.kernel.body.params:
            source = self.sources[param.name]
            if isinstance(source, Distribution):
                arrays[param.name] = source.draw(rng, count, param.type)
            else:
                arrays[param.name] = source
        return Points(count, arrays)

    def range_of(self, param: Param) -> tuple[float, float]:
        """Return the ends of an argument's distribution, or the least and the greatest of its finite data."""
        source = self.sources[param.name]
        if self.stand_in and param.name in self.stand_in.ranges:
            return self.stand_in.ranges[param.name]
        if isinstance(source, Distribution):
            lo, hi = source.ends(param.type)
            return float(lo), float(hi)
        finite = source[np.isfinite(source)]
        if not finite.size:
            return -math.inf, math.inf
        return float(finite.min()), float(finite.max())

    def accepted_by_where(self, points: Points) -> Array:
        """Return a mask of the points that meet the user's `where=`, which is called on one point at a time."""
        accepted = np.ones(points.count, bool)
        if self.where is None:
            return accepted
        columns = [points.column(name) for name in self._arguments_of(self.where)]
        try:
            with np.errstate(all="ignore"):
                for row in range(points.count):
                    accepted[row] = bool(self.where(*(column[row] for column in columns)))
        except Exception as error:
            raise LabError(f"where= raised {type(error).__name__}: {error}") from error
        return accepted

    def _arguments_of(self, where: Callable[..., Any]) -> list[str]:
        """Return the names of the inputs to pass to a predicate, or raise a LabError if its parameters do not fit.

        If all its parameters are named after inputs, it gets those inputs. Otherwise it gets every input, by
        position.
        """
        parameters = list(inspect.signature(where).parameters)
        inputs = self._input_names
        if set(parameters) <= set(inputs):
            return parameters
        if len(parameters) == len(inputs):
            return inputs
        raise LabError(f"where= takes ({', '.join(parameters)}), but the inputs are ({', '.join(inputs)}).")

    def __str__(self) -> str:
        is_known_only_by_profile = self.kernel.body.params and not self.sources
        if is_known_only_by_profile:
            return "its profiled ranges"
        text = ", ".join(_describe(name, self.sources[name]) for name in self._input_names)
        if self.surrogate:
            text = f"windows of its calls: {text}"
        conditions = []
        if self.where is not None:
            conditions.append("where=")
        if self.kernel.precondition and self.kernel.precondition.test:
            conditions.append(":pre")
        if conditions:
            text += f", under {' and '.join(conditions)}"
        return text

    def __getstate__(self) -> dict[str, Any]:
        # A lambda cannot be pickled, and a stored study has drawn its points already.
        where = None if self.where is None else lost_predicate
        stand_in = self.stand_in.for_storage() if self.stand_in else None
        given = self.given
        if stand_in and stand_in.lacks_inputs:
            given = {name: self.sources[name] for name in given}
        return {**vars(self), "where": where, "stand_in": stand_in, "given": given}


def _describe(name: str, source: Source) -> str:
    if isinstance(source, Distribution):
        return f"{name} ~ {source}"
    if source.size == 1:
        return f"{name} = {source.item():g}"
    return f"{name} from data"


def lost_predicate() -> bool:
    """Stand in for the `where=` of a study that was stored, and explain its loss if it is ever called."""
    raise LabError("it was not stored with the study; pass where= again")


def without_inputs(kernel: Kernel) -> Domain:
    """Return the domain of a kernel that is known only through a profile. No point can be drawn from it."""
    output_shapes = {param.name: (param.extent,) for param in kernel.body.buffers if param.extent}
    return Domain(kernel, {}, output_shapes)


def bind(
    kernel: Kernel,
    inputs: Any,
    where: Callable[..., Any] | None = None,
    *,
    adapt: bool = True,
    defaults: Mapping[str, Any] | None = None,
) -> Domain:
    """Match the user's inputs to the kernel's arguments, or raise a LabError that says what does not fit.

    `inputs` is a dict of specs by name, a DataFrame, a file or None. `defaults` has specs for the arguments that
    `inputs` leaves out. With `adapt`, the domain's kernel takes on the inputs' types, such as binary32.
    """
    if where is not None and not callable(where):
        raise LabError("where= must be a function of the inputs, such as lambda a, b: a < b.")
    specs = {**(defaults or {}), **by_name(kernel, inputs)}
    if adapt:
        kernel = _specialized(kernel, specs)
    specs |= _specs_of_declared_arrays(kernel, specs)
    data = _aligned_data(kernel, specs)
    is_from_file = isinstance(inputs, str | PathLike)
    output_shapes = {name: spec.shape for name, spec in specs.items() if isinstance(spec, Output)}
    sources: dict[str, Source] = {}
    for param in kernel.body.params:
        if param.made:
            # An array that the kernel makes takes its extents from the arguments before it.
            shapes = {name: argument_shape(source) for name, source in sources.items()}
            integers = {name: _integer_values(sources[name]) for name in param.sizing_arguments}
            spec = Output(made_shape(param, shapes, integers))
            output_shapes[param.name] = spec.shape
        else:
            spec = _spec_of(kernel, param, specs, data)
        sources[param.name] = make_source(kernel, param, spec, copy=not is_from_file)
    _check_lengths(sources)
    return _without_masked_rows(Domain(kernel, sources, output_shapes, where, specs), data)


def _integer_values(source: Source) -> Array:
    """Return an integer argument's data, or the least and the greatest value of its distribution."""
    return np.array(source.ends(I64)) if isinstance(source, Distribution) else source


def by_name(kernel: Kernel, inputs: Any) -> dict[str, Any]:
    """Return the spec of each argument that the inputs give, with the data of any file read in."""
    if isinstance(inputs, str | PathLike):
        return from_file(Path(inputs), kernel.body.params)
    if hasattr(inputs, "columns"):
        return from_columns(inputs, kernel.body.params)
    if inputs is not None and not isinstance(inputs, Mapping):
        example = next(iter(kernel.arguments), "x")
        raise LabError(
            f"The inputs must be a dict by argument name, such as {{{example!r}: (0, 1)}}, "
            f"a DataFrame or a file; this is a {type(inputs).__name__}."
        )
    specs = {str(name): spec for name, spec in (inputs or {}).items()}
    _check_names(kernel, specs)
    for param in kernel.body.params:
        if _is_path(specs.get(param.name)):
            # The file must have a column for this argument, even if it has a default or is a buffer.
            required = replace(param, default=None, written=False)
            specs |= from_file(Path(specs[param.name]), [required])
    return specs


def _is_path(spec: Any) -> bool:
    return isinstance(spec, PathLike) or (isinstance(spec, str) and spec.lower().endswith(SUFFIXES))


def _check_names(kernel: Kernel, given_names: Collection[str]) -> None:
    """Refuse a name that is no argument. The error suggests a similar argument that has no input, if there is one."""
    arguments = kernel.arguments
    for name in given_names:
        if name in arguments:
            continue
        not_given = [argument for argument in arguments if argument not in given_names]
        close = difflib.get_close_matches(name.lower(), not_given, n=1, cutoff=_HINT_SIMILARITY)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise LabError(f"{kernel.name} has no argument {name!r}; it takes ({', '.join(arguments)}).{hint}")


def _specialized(kernel: Kernel, specs: Mapping[str, Any]) -> Kernel:
    """Return the kernel for the ranks and formats that the specs show."""
    types = {name: argument_type(spec) for name, spec in specs.items()}
    return kernel.specialized({name: type_ for name, type_ in types.items() if type_ != ArgumentType()})


def _specs_of_declared_arrays(kernel: Kernel, specs: Mapping[str, Any]) -> dict[str, Any]:
    """Return complete specs for the arrays whose length the kernel declares.

    A range or a distribution gets that length as its shape, and a buffer without a spec becomes an `Output`.
    """
    completed = {}
    for param in kernel.body.params:
        if not param.extent:
            continue
        if param.name in specs:
            completed[param.name] = with_declared_extent(param.name, specs[param.name], param.extent)
        elif param.written:
            completed[param.name] = Output((param.extent,))
    return completed


def _aligned_data(kernel: Kernel, specs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the specs that are data. pandas objects become arrays, aligned by label and masked at their gaps."""
    data = {}
    for name, spec in specs.items():
        values = spec.values if isinstance(spec, InOut) else spec
        if not isinstance(values, Distribution | Output | tuple):
            data[name] = values
    return aligned(data, {param.name: param.rank for param in kernel.body.params})


def _spec_of(kernel: Kernel, param: Param, specs: Mapping[str, Any], data: Mapping[str, Any]) -> Any:
    """Return an argument's spec, or its default. Data is taken from the aligned `data`, without its mask."""
    if param.name not in specs:
        return default_spec(kernel, param)
    spec = specs[param.name]
    if param.name not in data:
        return spec
    values = unmasked(param, data[param.name])
    return InOut(values) if isinstance(spec, InOut) else values


def _check_lengths(sources: Mapping[str, Source]) -> None:
    """Refuse data whose arguments have different numbers of rows. A single row goes with any number."""
    lengths = {name: len(source) for name, source in sources.items() if has_several_rows(source)}
    if len(set(lengths.values())) > 1:
        listing = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise LabError(f"The inputs' lengths do not match: {listing} points.")


def _without_masked_rows(domain: Domain, data: Mapping[str, Any]) -> Domain:
    """Return the domain without the rows in which any argument's `data` is masked, and warn of them.

    If no row is left, raise a LabError.
    """
    params = [param for param in domain.kernel.body.params if _has_masked(data.get(param.name))]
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
    shortened = {name: source[~masked] for name, source in domain.sources.items() if has_several_rows(source)}
    return replace(domain, sources={**domain.sources, **shortened}, masked=count)


def _has_masked(value: Any) -> bool:
    return bool(np.ma.isMaskedArray(value) and value.mask.any())
