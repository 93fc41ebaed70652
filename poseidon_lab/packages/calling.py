"""Finds out how a package's function is called: as the drop-in is, or else as `jit()` is."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from poseidon_lab.calls.finding import read_again
from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.learning import Learner
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.passing import Unfit
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial.nodes import Path
from poseidon_lab.ir.convention import Container, Form, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32
from poseidon_lab.packages.overwritten import overwritten_keys
from poseidon_lab.packages.series_table import SeriesTable, series_table
from poseidon_lab.targets.points import Points

# Finding which floats decide a result's type costs a reading for each. With more than these, all are taken to.
_MOST_FLOATS_READ_ALONE = 16


@dataclass(frozen=True, eq=False)
class Calling:
    """How the function is called."""

    body: Function
    # Without an interface, the function is called as `jit()` is.
    interface: Interface | None = None
    # These are the shapes of the arrays that `jit()` makes in place of taking them.
    output_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # A kernel that was read without calls takes any value that means the same as a parameter's type.
    converts: bool = False
    # Whether a float and an np.float64 may stand for each other.
    swaps_floats: bool = False
    # These outputs are then an np.float64 if one of the named inputs is, and otherwise a float.
    follow_floats: Mapping[Output, tuple[str, ...]] = field(default_factory=dict)
    series: SeriesTable = field(default_factory=dict)
    # A call adds these keys to the dict or the object at each path, and does the same if it finds them there.
    overwritten: Mapping[Path, tuple[str, ...]] = field(default_factory=dict)
    # This has each scalar parameter's value at a point where the kernel does not stop.
    valid_point: Mapping[str, float] = field(default_factory=dict)


def calling_for(
    kernel: Kernel, version: Version, points: Points, output_shapes: Mapping[str, tuple[int, ...]]
) -> Calling:
    """Return how the kernel is called. The original is run at the first of the `points`, if it is at hand."""
    body = kernel.body
    origin = origin_of(kernel)
    valid_point = {param.name: points.column(param.name)[0].item() for param in body.params if not param.rank}
    if origin and origin.interface:
        interface = origin.interface
        if any(one.form.is_jax for one in interface.pattern.inputs):
            raise LabError(
                f"A package needs only NumPy. Explore {kernel.name} with NumPy's arrays, not JAX's."
            )
        series = series_table(body, interface, points)
        overwritten = overwritten_keys(body, interface)
        calling = Calling(body, interface, series=series, overwritten=overwritten, valid_point=valid_point)
        return _with_swapped_floats(calling, interface)
    if kernel.python and (learned := learned_interface(kernel, version, points)):
        return Calling(body, learned, converts=True, valid_point=valid_point)
    return Calling(body, output_shapes=output_shapes)


def is_double(form: Form) -> bool:
    """Whether this is the form of a float or of an np.float64."""
    return form.dtype == "float64" and form.container in (Container.PYTHON, Container.SCALAR)


def learned_interface(kernel: Kernel, version: Version, points: Points) -> Interface | None:
    """Return how the original packs its results for Python's numbers and NumPy's arrays, if that can be seen."""
    assert kernel.python
    values = {name: points.column(name)[0] for name in kernel.arguments}
    values = {name: value.copy() if value.ndim else value.item() for name, value in values.items()}
    parameters = inspect.signature(kernel.python, follow_wrapped=False).parameters
    args = [values.pop(name) for name, one in parameters.items() if one.kind is not one.KEYWORD_ONLY]
    try:
        interface = Learner(kernel, version, points).interface_for(args, values)
    except Unfit:
        return None
    return replace(interface, python_may_raise=_has_partial_operation(kernel.body))


def _has_partial_operation(body: Function) -> bool:
    """Whether the kernel divides or calls a function, where Python may raise. Sums and products never do."""
    used = {instr.op for instr in body.instructions()} & OPERATORS.keys()
    return any(op == "div" or not OPERATORS[op].symbol for op in used)


def _with_swapped_floats(calling: Calling, interface: Interface) -> Calling:
    """Let floats and np.float64 stand for each other, if the kernel is the same with all of either type."""
    pattern = interface.pattern
    if pattern.function is None:
        # The two differ only in what they make of a narrower float.
        return replace(calling, swaps_floats=all(value.type is not F32 for value in calling.body.home))
    doubles = [one.name for one in pattern.inputs if is_double(one.form)]
    with_none = _outputs_with(calling.body, interface, [])
    with_all = _outputs_with(calling.body, interface, doubles)
    if with_none is None or with_all is None:
        return calling
    outputs = outputs_of(interface)
    following = [at for at in range(len(outputs)) if with_none[at].form != with_all[at].form]
    leaders = {at: list(doubles) for at in following}
    if following and 1 < len(doubles) <= _MOST_FLOATS_READ_ALONE:
        for name in doubles:
            with_one = _outputs_with(calling.body, interface, [name])
            if with_one is None:
                return calling
            for at in following:
                if with_one[at].form == with_none[at].form:
                    leaders[at].remove(name)
    follow_floats = {outputs[at]: tuple(names) for at, names in leaders.items() if names}
    return replace(calling, swaps_floats=True, follow_floats=follow_floats)


def _outputs_with(body: Function, interface: Interface, numpy_floats: list[str]) -> list[Output] | None:
    """Return the outputs when just these floats are np.float64, or None if the kernel then differs."""
    doubles = [one for one in interface.pattern.inputs if is_double(one.form)]
    swapped = [
        one.name for one in doubles if (one.form.container is Container.SCALAR) != (one.name in numpy_floats)
    ]
    reading = (
        read_again(body, interface.pattern.swapping(swapped), interface.covered) if swapped else interface
    )
    return outputs_of(reading) if reading else None
