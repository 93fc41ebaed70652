"""A compiled program as a Python function that broadcasts like a generalized ufunc.

As in NumPy, an argument's last axes are its core: the array that the kernel sees in one call. Any axes before those
count points, and they are broadcast against the other arguments' to give the batch's shape.

`xp` is an array module: NumPy, or CuPy for arrays on a GPU. A buffer is an array that the kernel writes.
"""

import inspect
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import I64, Array
from poseidon_lab.targets.cpu.entries.dispatch import Dispatcher
from poseidon_lab.targets.cpu.entries.kernel_entry import KernelEntry, kind_of
from poseidon_lab.targets.cpu.interrupts import Pace
from poseidon_lab.targets.cpu.parallel.program import with_threads
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cpu.threads import checked_threads
from poseidon_lab.targets.cuda.arithmetic import converted
from poseidon_lab.targets.cuda.memory import adopted, overlap
from poseidon_lab.targets.labels import aligned, is_pandas
from poseidon_lab.targets.masks import (
    launch_unmasked,
    masked_like,
    masked_points,
    set_masks,
    unmasked,
    with_nan,
)
from poseidon_lab.targets.outputs import Batch, Outputs, writable_in_place
from poseidon_lab.targets.points import Points, Program

# Values of these types have neither a mask nor labels.
_PLAIN_TYPES = frozenset({np.ndarray, np.float64, float, int, list})


def as_argument(param: Param, value: Any, xp: Any = np) -> Array:
    """Return `value` as an array of the parameter's type, or raise a LabError that says why it does not fit."""
    array = _real_array(param, value, xp)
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
        integers: Array = array.astype(param.type.dtype)
    if param.type is I64:
        _require_same_values(param, array, integers)
    return integers


def _real_array(param: Param, value: Any, xp: Any) -> Array:
    """Return `value` as an array of real numbers in its own dtype, or raise a LabError. Objects become binary64."""
    try:
        array: Array = xp.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise LabError(f"{param.name} must be a number or an array of numbers: {error}") from None
    # The conversion above turns None into NaN without complaint.
    if value is None:
        raise LabError(f"{param.name} must hold real numbers, but it holds None.")
    if array.dtype.kind not in "fiub":
        raise LabError(f"{param.name} must hold real numbers, but it holds {array.dtype}.")
    return array


def _require_same_values(param: Param, given: Array, integers: Array) -> None:
    """Raise a LabError if converting the `given` array to `integers` changed a value."""
    if given.dtype == np.uint64 and (integers < 0).any():
        raise LabError(
            f"{param.name} reaches 2**63. For an unsigned argument in C, pass its .view(np.int64)."
        )
    if not (integers == given).all():
        changed = given[integers != given].ravel()[0]
        raise LabError(f"{param.name} is an integer in the kernel, but was given {changed}.")


class CompiledKernel(Dispatcher):
    """A compiled kernel as a Python function. Call it with the kernel's input arguments.

    Axes in front of those that the kernel expects of an argument count points, and are broadcast. A call returns
    the kernel's return values and then the arrays that it writes: as a tuple, or alone if there is only one. `out=`
    takes arrays for them in that order, and `threads=` divides the points among CPU threads, or with fewer points
    than threads, the loops inside each. Arguments are never changed. A point with a masked number is not run, and
    its results are masked. pandas objects are aligned by label.
    """

    def __init__(self, program: Program, output_shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__(self._call_in_python)
        self._program = program
        self._output_shapes = output_shapes
        self._buffers = program.function.buffers
        self._outputs = Outputs(program, output_shapes)
        # The caller passes no argument for a pure output, or for an array that the kernel makes and returns.
        self._inputs = [p for p in program.function.params if p.name not in output_shapes and not p.made]
        self._ranks = {param.name: param.rank for param in self._inputs}
        self._defaults = {param.name: param.default for param in self._inputs if param.default is not None}
        self._threaded_programs: dict[int, CpuProgram] = {}
        self._pace = Pace()
        self.__signature__ = inspect.signature(self._call)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledKernel, (self._program, self._output_shapes)

    def __repr__(self) -> str:
        names = ", ".join(param.name for param in self._inputs)
        return f"<compiled {self._program.function.name}({names}) on {self._program.device}>"

    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        """Serve a call that no native entry has taken, and compile one for the calls like it."""
        result = self._call(*args, **kwargs)
        if isinstance(self._program, CpuProgram) and self._program.is_optimized:
            kind = kind_of(args, kwargs)
            entry = KernelEntry(
                self._program, self._threaded, self._inputs, self._output_shapes, self._pace, kind
            )
            self._add_entry(kind, entry.write)
        return result

    def _call(self, /, *args: Any, out: Any = None, threads: int = 1, **kwargs: Any) -> Any:
        threads = checked_threads(threads)
        if out is not None and not isinstance(out, tuple | list):
            out = [out]
        with self._pace.timing():
            results = self._general_call(self._by_name(args, kwargs), out, threads)
        return results[0] if len(results) == 1 else tuple(results)

    def _threaded(self, threads: int) -> CpuProgram:
        """Return the program that divides the loops of each point among so many threads."""
        assert isinstance(self._program, CpuProgram)
        if threads not in self._threaded_programs:
            self._threaded_programs[threads] = with_threads(self._program, threads)
        return self._threaded_programs[threads]

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments by name, with defaults filled in. Raise a LabError if any is missing or extra."""
        names = self._ranks.keys()
        given = dict(zip(names, args), **kwargs)
        arguments = self._defaults | given
        has_surplus_or_repeated = len(given) != len(args) + len(kwargs)
        if has_surplus_or_repeated or arguments.keys() != names:
            got = ", ".join([f"{len(args)} positional", *kwargs])
            raise LabError(f"{self._program.function.name} takes ({', '.join(names)}), but was given: {got}.")
        return arguments

    def _general_call(
        self, arguments: dict[str, Any], out: Sequence[Any] | None, threads: int
    ) -> Sequence[Any]:
        """Run the program on arguments of any supported kind, and return its outputs.

        The outputs are `out` if that is given. Otherwise they are masked arrays if any argument is masked, GPU
        arrays if any argument is on the GPU, and else NumPy arrays or scalars.
        """
        program = self._program
        xp = program.xp
        masked = {name: value for name, value in arguments.items() if isinstance(value, np.ma.MaskedArray)}
        arguments = self._without_masks_and_labels(arguments)
        views = {name: adopted(name, value, xp) for name, value in arguments.items()}
        out_views = [adopted("out=", array, xp) for array in out or ()]
        batch = self._broadcast(self._converted(views))

        if out is None:
            outputs = self._outputs.allocate(batch)
            mask = self._batch_mask(masked, batch, out_views)
            self._launch(batch, outputs, mask, threads)
        else:
            self._outputs.check(out_views, batch)
            mask = self._batch_mask(masked, batch, out_views)
            self._launch_into(batch, out_views, mask, threads)

        if _any_borrowed(arguments.values(), views.values()) or (out and _any_borrowed(out, out_views)):
            # The library that owns a borrowed array may use it on a stream that does not wait for CuPy's.
            xp.cuda.get_current_stream().synchronize()

        if out is not None:
            set_masks(out, mask)
            return out
        if mask is not None:
            return [masked_like(program.to_host(output), mask, masked.values()) for output in outputs]
        if xp is not np and any(isinstance(view, xp.ndarray) for view in views.values()):
            return outputs
        # Indexing by () makes a scalar of an array without axes.
        return [program.to_host(output)[()] for output in outputs]

    def _without_masks_and_labels(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Replace pandas objects by aligned arrays, and masked arrays by their data."""
        if _PLAIN_TYPES.issuperset(map(type, arguments.values())):
            return arguments
        arrays = aligned(arguments, self._ranks)
        for param in self._inputs:
            convert = with_nan if is_pandas(arguments[param.name]) else unmasked
            arrays[param.name] = convert(param, arrays[param.name])
        return arrays

    def _converted(self, arguments: Mapping[str, Any]) -> dict[str, Array]:
        """Return the arguments as arrays of the kernel's types, on the program's device, or raise a LabError.

        An argument on the host is converted before it is sent to the device. A single number stays on the host, to
        be passed by value. Arrays that overlap a buffer are refused.
        """
        arrays = {}
        for param in self._inputs:
            value = arguments[param.name]
            arrays[param.name] = as_argument(param, value, self._module_of(value))
        self._refuse_overlap(arrays)
        xp = self._program.xp
        return {name: xp.asarray(array) if array.ndim else array for name, array in arrays.items()}

    def _module_of(self, value: Any) -> Any:
        """Return the array module of the memory that holds `value`: the device's, or NumPy."""
        xp = self._program.xp
        return xp if isinstance(value, xp.ndarray) else np

    def _refuse_overlap(self, arrays: Mapping[str, Array]) -> None:
        """Raise a LabError if an array that the kernel updates shares memory with another of its arrays.

        The kernel was compiled for separate arrays, so it would not see its writes through the other one.
        """
        for buffer in self._buffers:
            if buffer.name not in arrays:
                continue
            for other in self._inputs:
                if other.rank and other is not buffer and overlap(arrays[buffer.name], arrays[other.name]):
                    raise LabError(
                        f"{buffer.name}, which {self._program.function.name} updates, overlaps {other.name}. "
                        "Arrays are compiled as independent: pass a copy."
                    )

    def _broadcast(self, arguments: Mapping[str, Array]) -> Batch:
        """Broadcast the arguments' axes of points against each other, and flatten those into one axis."""
        point_shapes = {name: a.shape[: a.ndim - self._ranks[name]] for name, a in arguments.items()}
        try:
            shape = np.broadcast_shapes(*point_shapes.values())
        except ValueError:
            shapes = ", ".join(f"{name} has {axes}" for name, axes in point_shapes.items())
            raise LabError(f"The arguments' numbers of points do not match: {shapes}.") from None
        count = math.prod(shape)
        arrays = {}
        for name, array in arguments.items():
            core_shape = array.shape[len(point_shapes[name]) :]
            rows = math.prod(point_shapes[name])
            # An argument with a single row is shared by all points, so it need not be repeated.
            if rows not in (1, count):
                array = self._program.xp.broadcast_to(array, shape + core_shape)
                rows = count
            arrays[name] = self._module_of(array).ascontiguousarray(array).reshape(rows, *core_shape)
        return Batch(shape, count, arrays)

    def _batch_mask(self, masked: Mapping[str, Any], batch: Batch, out: Sequence[Any]) -> Array | None:
        """Return which points have a masked argument, or None if no argument is a masked array.

        Raises a LabError if a point is masked and an array in `out` cannot hold a mask.
        """
        if not masked:
            return None
        mask = np.zeros(batch.shape, bool)
        for name, value in masked.items():
            mask |= masked_points(value, self._ranks[name])
        if mask.any() and not all(map(np.ma.isMaskedArray, out)):
            raise LabError(
                "An argument has masked values, so out= needs a masked array, such as np.ma.empty(shape)."
            )
        return mask

    def _launch_into(self, batch: Batch, out: Sequence[Any], mask: Array | None, threads: int) -> None:
        """Fill the caller's arrays, through a temporary for each one that compiled code cannot write."""
        xp = self._program.xp
        destinations = [array.data if isinstance(array, np.ma.MaskedArray) else array for array in out]
        in_use = list(batch.arrays.values())
        outputs = []
        for destination in destinations:
            if writable_in_place(destination, in_use, xp):
                outputs.append(destination)
            else:
                outputs.append(xp.empty(destination.shape, destination.dtype))
            in_use.append(destination)
        self._launch(batch, outputs, mask, threads)
        for destination, output in zip(destinations, outputs):
            if output is not destination:
                on_device = isinstance(destination, xp.ndarray)
                destination[...] = output if on_device else self._program.to_host(output)

    def _launch(self, batch: Batch, outputs: Sequence[Array], mask: Array | None, threads: int) -> None:
        """Fill `outputs`, which are the results and then the buffers, at the points that are not masked."""
        flat = [output.reshape(batch.count, *output.shape[len(batch.shape) :]) for output in outputs]
        result_count = len(self._program.function.results)
        arrays = dict(batch.arrays)
        # A buffer starts as a copy of its argument, or as zeros where it has none.
        for param, buffer in zip(self._buffers, flat[result_count:]):
            buffer[...] = arrays.get(param.name, 0)
            arrays[param.name] = buffer
        points = Points(batch.count, arrays)
        program = self._program
        if isinstance(program, CpuProgram) and batch.count < threads:
            # There are too few points to go round, so each point's loops are divided if they can be.
            program = self._threaded(threads)
        if mask is not None and mask.any():
            launch_unmasked(program, points, flat[:result_count], mask, threads)
        else:
            program.launch(points, flat[:result_count], threads=threads)


def _any_borrowed(values: Iterable[Any], views: Iterable[Any]) -> bool:
    """Tell whether `adopted` made any of the `views` from another library's GPU array."""
    return any(map(operator.is_not, values, views))
