"""A compiled program as a Python function that broadcasts like a generalized ufunc."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import I64, Array
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cuda.arithmetic import converted
from poseidon_lab.targets.cuda.memory import adopted, overlap
from poseidon_lab.targets.labels import aligned, is_pandas
from poseidon_lab.targets.masks import masked_like, masked_points, spread_mask, unmasked, with_nan
from poseidon_lab.targets.points import Points, Program

# These have neither a mask nor labels.
_PLAIN_TYPES = frozenset({np.ndarray, np.float64, float, int, list})


def as_argument(param: Param, value: Any, xp: Any = np) -> Array:
    """`value` as an array of the argument's type, with at least the argument's axes."""
    try:
        array = xp.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise LabError(f"{param.name} must be a number or an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub" or value is None:
        raise LabError(
            f"{param.name} must hold real numbers, but it holds {'None' if value is None else array.dtype}."
        )
    if array.ndim < param.rank:
        raise LabError(
            f"{param.name} is an array of {param.rank} axes in the kernel, but has shape {array.shape}."
        )
    if array.dtype == param.type.dtype:
        return array
    with np.errstate(all="ignore"):
        if param.type.is_float:
            return converted(xp, array, param.type.dtype)
        if array.dtype == np.float32:
            # CuPy's comparison would take a binary32 subnormal for zero.
            array = converted(xp, array, np.float64)
        whole: Array = array.astype(param.type.dtype)
    if param.type is I64 and array.dtype == np.uint64 and (whole < 0).any():
        raise LabError(
            f"{param.name} reaches 2**63. For an unsigned argument in C, pass its .view(np.int64)."
        )
    if param.type is I64 and not (whole == array).all():
        raise LabError(
            f"{param.name} is an integer in the kernel, but was given {array[whole != array].ravel()[0]}."
        )
    return whole


def _listed(out: Any) -> list[Any]:
    return list(out) if isinstance(out, tuple | list) else [out]


class CompiledKernel:
    """Call it with the kernel's input arguments; axes beyond an argument's own are points.

    Returns the return values, then the buffers; one result comes bare. `out=` takes arrays for them in
    that order, and `threads=` divides the points among CPU threads. Arguments are never changed.
    A point with a masked number is not run, and its results are masked. pandas objects are aligned by label.
    """

    def __init__(self, program: Program, output_shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._program, self._output_shapes = program, output_shapes
        self._inputs = [p for p in program.function.params if p.name not in output_shapes and not p.made]
        self._ranks = {param.name: param.rank for param in self._inputs}
        self._flat = program.flat_call() if isinstance(program, CpuProgram) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledKernel, (self._program, self._output_shapes)

    def __repr__(self) -> str:
        names = ", ".join(param.name for param in self._inputs)
        return f"<compiled {self._program.function.name}({names}) on {self._program.device}>"

    def __call__(self, /, *args: Any, out: Any = None, threads: int = 1, **kwargs: Any) -> Any:
        if self._flat and not kwargs and threads == 1 and (result := self._flat(args, out)) is not None:
            return result
        if not isinstance(threads, int | np.integer) or threads < 1:
            raise LabError(f"threads= must be a whole number from 1 up, not {threads!r}.")
        program, function, xp = self._program, self._program.function, self._program.xp
        passed = self._bind(args, kwargs)
        masked = {name: value for name, value in passed.items() if isinstance(value, np.ma.MaskedArray)}
        if not _PLAIN_TYPES.issuperset(map(type, passed.values())):
            passed = self._plain(passed)
        given = {name: adopted(name, value, xp) for name, value in passed.items()}
        outs = None if out is None else [adopted("out=", target, xp) for target in _listed(out)]
        # What is on the host is converted there, and only then sent to a device.
        values = {p.name: as_argument(p, given[p.name], self._module_of(given[p.name])) for p in self._inputs}
        self._refuse_overlap(values)
        values = {name: xp.asarray(value) if value.ndim else value for name, value in values.items()}
        leading = {p.name: values[p.name].shape[: values[p.name].ndim - p.rank] for p in self._inputs}
        try:
            shape = np.broadcast_shapes(*leading.values())
        except ValueError:
            shapes = ", ".join(f"{name} has {axes}" for name, axes in leading.items())
            raise LabError(f"The arguments' numbers of points do not match: {shapes}.") from None
        count, arrays = math.prod(shape), {}
        for name, value in values.items():
            core = value.shape[len(leading[name]) :]
            rows = 1 if math.prod(leading[name]) == 1 else count
            spread = value if rows == math.prod(leading[name]) else xp.broadcast_to(value, shape + core)
            arrays[name] = self._module_of(spread).ascontiguousarray(spread).reshape(rows, *core)
        targets = self._targets(outs, shape, arrays)
        mask = self._mask(masked, shape, outs) if masked else None
        if outs:
            targets = [own.data if isinstance(own, np.ma.MaskedArray) else own for own in targets]
        work = [
            target
            if self._can_fill(target, [*arrays.values(), *targets[:i]], out)
            else xp.empty(target.shape, target.dtype)
            for i, target in enumerate(targets)
        ]
        rows_ = [array.reshape(count, *array.shape[len(shape) :]) for array in work]
        for param, buffer in zip(function.buffers, rows_[len(function.results) :]):
            buffer[...] = arrays.get(param.name, 0)
            arrays[param.name] = buffer
        if mask is not None and mask.any():
            self._launch_unmasked(Points(count, arrays), rows_[: len(function.results)], mask, int(threads))
        else:
            program.launch(Points(count, arrays), rows_[: len(function.results)], threads=int(threads))
        for target, array in zip(targets, work):
            if array is not target:
                target[...] = array if isinstance(target, xp.ndarray) else program.to_host(array)
        borrowed = [*zip(passed.values(), given.values()), *zip(_listed(out), outs or [])]
        if any(own is not view for own, view in borrowed):
            # Their owner may read or reuse the memory on a stream that knows nothing of CuPy's.
            xp.cuda.get_current_stream().synchronize()
        if out is not None:
            targets = _listed(out)
            for target in (target for target in targets if isinstance(target, np.ma.MaskedArray)):
                target.mask = False if mask is None else spread_mask(mask, target)
        elif mask is not None:
            targets = [masked_like(program.to_host(target), mask, masked.values()) for target in targets]
        elif xp is np or not any(isinstance(value, xp.ndarray) for value in given.values()):
            targets = [program.to_host(target)[()] for target in targets]
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _plain(self, passed: Mapping[str, Any]) -> dict[str, Any]:
        """Without masks, and with pandas objects as aligned arrays."""
        arrays = aligned(passed, self._ranks)
        for param in self._inputs:
            convert = with_nan if is_pandas(passed[param.name]) else unmasked
            arrays[param.name] = convert(param, arrays[param.name])
        return arrays

    def _mask(self, masked: Mapping[str, Any], shape: tuple[int, ...], outs: list[Any] | None) -> Array:
        """Which points have a masked argument."""
        mask = np.zeros(shape, bool)
        for name, value in masked.items():
            mask |= masked_points(value, self._ranks[name])
        if outs and mask.any() and not all(map(np.ma.isMaskedArray, outs)):
            raise LabError(
                "An argument has masked values, so out= needs a masked array, such as np.ma.empty(shape)."
            )
        return mask

    def _launch_unmasked(self, points: Points, results: Sequence[Array], mask: Array, threads: int) -> None:
        """A hidden value could stop the kernel, so only the other points are gathered and run."""
        program, xp = self._program, self._program.xp
        for result in results:
            result[...] = 0
        if mask.all():
            return
        rows = np.flatnonzero(~mask)
        arrays = {name: array[rows] if len(array) > 1 else array for name, array in points.arrays.items()}
        gathered = [xp.empty(len(rows), result.dtype) for result in results]
        program.launch(Points(len(rows), arrays), gathered, threads=threads)
        for result, own in zip(results, gathered):
            result[rows] = own
        for param in program.function.buffers:
            points.arrays[param.name][rows] = arrays[param.name]

    def _module_of(self, value: Any) -> Any:
        xp = self._program.xp
        return xp if isinstance(value, xp.ndarray) else np

    def _refuse_overlap(self, values: Mapping[str, Array]) -> None:
        """The kernel was compiled for separate arrays, so it would not see its own writes through another."""
        function = self._program.function
        for buffer in (buffer for buffer in function.buffers if buffer.name in values):
            for other in (p for p in self._inputs if p.rank and p is not buffer):
                if overlap(values[buffer.name], values[other.name]):
                    raise LabError(
                        f"{buffer.name}, which {function.name} updates, overlaps {other.name}. "
                        "Arrays are compiled as independent: pass a copy."
                    )

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = [param.name for param in self._inputs]
        given = dict(zip(names, args)) | dict(kwargs)
        defaults = {p.name: p.default for p in self._inputs if p.default is not None}
        if len(given) != len(args) + len(kwargs) or (defaults | given).keys() != set(names):
            got = ", ".join([f"{len(args)} positional", *kwargs])
            raise LabError(f"{self._program.function.name} takes ({', '.join(names)}), but was given: {got}.")
        return defaults | given

    def _targets(
        self, targets: list[Any] | None, shape: tuple[int, ...], arrays: Mapping[str, Array]
    ) -> list[Any]:
        """The arrays that the caller gets."""
        function, xp = self._program.function, self._program.xp
        wanted = [(type_.dtype, shape) for type_ in function.results]
        cores = {**self._output_shapes, **{name: array.shape[1:] for name, array in arrays.items()}}
        for param in function.buffers:
            cores[param.name] = param.made_shape(cores) or cores[param.name]
            wanted.append((param.type.dtype, shape + cores[param.name]))
        if targets is None:
            return [xp.empty(extents, dtype) for dtype, extents in wanted]
        if len(targets) != len(wanted):
            raise LabError(f"out= needs {len(wanted)} array(s), one per result, but has {len(targets)}.")
        resizable = [False] * len(function.results) + [
            p.name not in arrays and not p.made for p in function.buffers
        ]
        for target, (dtype, extents), free in zip(targets, wanted, resizable):
            fits = isinstance(target, np.ndarray | xp.ndarray) and (target.dtype, target.ndim) == (
                dtype,
                len(extents),
            )
            fixed = len(shape) if free else len(extents)
            if (
                not fits
                or target.shape[:fixed] != extents[:fixed]
                or not getattr(target.flags, "writeable", True)
            ):
                raise LabError(f"out= needs a writable {dtype} array of shape {extents}.")
            if not isinstance(target, np.ndarray) and target.device.id != xp.cuda.Device().id:
                raise LabError(
                    f"out= is on GPU {target.device.id}, and the current one is {xp.cuda.Device().id}. "
                    f"Call the kernel inside `with cupy.cuda.Device({target.device.id}):`."
                )
        return targets

    def _can_fill(self, target: Any, others: Sequence[Array], out: Any) -> bool:
        """Compiled code assumes that what it writes is contiguous and overlaps nothing."""
        xp = self._program.xp
        if out is None:
            return True
        if not (isinstance(target, xp.ndarray) and target.flags.c_contiguous):
            return False
        return not any(overlap(target, other) for other in others)
