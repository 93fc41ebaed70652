"""The files of the submodule `NAME.cuda`."""

import inspect
import json
from collections.abc import Sequence
from importlib import resources

from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.printing.helpers import HELPERS, by_name
from poseidon_lab.calls.printing.scope import Scope
from poseidon_lab.calls.printing.wrapper import Wrapper, WrapperPrinter
from poseidon_lab.emit.notes import Notes
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function, calls
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.cupy.plan import Planner
from poseidon_lab.packages.python.jit_function import parameters_of

_SHIPPED = ("_kernels.py", "_grids.py", "_stages.py", "_running.py")
_DOCSTRING = '''"""The package's function on an NVIDIA GPU, through CuPy.

It takes CuPy's arrays, or NumPy's, which are copied to the device and back. The arrays that it returns are on the
device if any argument is. Each kernel is compiled at its first launch in a process. The code that launches them has
been tested on a simulated device, and has not run on a real GPU.
"""'''
# This method is added to the package's own test.
TEST_ON_THE_GPU = """
    def test_the_gpu_has_the_stated_error(self) -> None:
        try:
            importlib.import_module("cupy").cuda.runtime.getDeviceCount()
        except (ImportError, RuntimeError):
            self.skipTest("It needs CuPy and an NVIDIA GPU.")
        running = importlib.import_module(f"{self.facts['package']}.cuda._running")
        operands = []
        for position, param in enumerate(self.facts["params"]):
            values = self.stored[f"param{position}"]
            operands.append(values[self.rows % len(values)].astype(param["dtype"]))
        written = [each for each, param in zip(operands, self.facts["params"]) if param["is_written"]]
        outputs = [output.reshape(len(self.rows), -1) for output in (*running.results_of(operands), *written)]
        self.assert_within_stated_error(outputs, "the GPU")
"""
PAGE_SECTION = """
## Call it on a GPU

```python
from {module}.cuda import {function}
```

It needs CuPy, and is called as the function above is, but without `out=`. It takes CuPy's arrays, or NumPy's, which are
copied to the device and back. Where that function raises `UnsupportedCall`, this one raises a `TypeError` or a
`ValueError`, and an array on the device may have been written by then. Library functions are CUDA's, so their last bits
may differ from the CPU's. `{test_file}` checks the stored points on the GPU, and skips that where there is none.

**The code that launches its kernels has not run on a real GPU.** It was tested on a simulated one.
"""
_IMPORT_CUPY = """try:
    import cupy as _cupy
except ImportError as error:
    raise ImportError(f"{__name__} needs CuPy: pip install cupy-cuda12x[ctk], or cupy-cuda13x[ctk]") from error"""

# These take the place of the wrapper's helpers that know only the host's arrays.
_DEVICE_HELPERS = by_name('''
def _converted(name, value, dtype, casting):
    return _running.converted(name, value, dtype, casting)


def _as_number(name, value, dtype, casting):
    array = _converted(name, value, dtype, casting)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return _cupy.asnumpy(array)[()]


def _require_writable(name, value, *others):
    """Raise an error unless an argument can be updated in place, without a change to the others."""
    is_writable = isinstance(value, np.ndarray) and value.flags.writeable
    if not is_writable and not isinstance(value, (list, _cupy.ndarray)):
        raise ValueError(f"{name} is updated in place, so it must be a writable array")
    if any(_running.overlap(value, other) for other in others):
        raise ValueError(f"{name} is updated in place, so it must not overlap another argument")


def _as_complex(real, imag, dtype):
    """Join the parts exactly. In real + 1j * imag, an infinite part would spoil the other."""
    joined = _running.array_module(real).empty(real.shape, dtype)
    joined.real = real
    joined.imag = imag
    return joined[()]
''')


class _DeviceWrapperPrinter(WrapperPrinter):
    HELPERS = HELPERS | _DEVICE_HELPERS

    @property
    def array_module(self) -> str:
        return f"_running.array_module({', '.join(self.unpacking.inputs.values())})"


def cuda_submodule(
    version: Version,
    calling: Calling,
    name: str,
    shared_sets: Sequence[frozenset[str]],
    notes: Notes,
    launch: Launch | None = None,
) -> dict[str, str]:
    """Return the text of each file in the submodule's folder, by its name. Its function is called `name`.

    Each of `shared_sets` names parameters that are often numbers where the others are arrays. `launch` is the one that
    a CUDA kernel was written for.
    """
    _require_shippable(version.function)
    planner = Planner()
    plan = planner.plan(version, launch, shared_sets, calling.output_shapes)
    wrapper = _wrapper(version.function, calling, name)
    header = "\n".join(f"# {line}" for line in notes.lines())
    imports = [*wrapper.imports, "import numpy as np"]
    start = [f"{header}\n{_DOCSTRING}", "\n".join(imports), _IMPORT_CUPY, "from . import _running"]
    module = "\n\n\n".join(["\n\n".join(start), *wrapper.support, wrapper.definition])
    folder = resources.files("poseidon_lab.packages.cupy.shipped")
    shipped = {file: folder.joinpath(file).read_text("utf-8") for file in _SHIPPED}
    return {"__init__.py": f"{module}\n", "plan.json": json.dumps(plan, indent=1), **shipped, **planner.files}


def _wrapper(function: Function, calling: Calling, name: str) -> Wrapper:
    """Print the function, which is called as the original is, or else as `jit()` is."""
    if calling.interface:
        printer = _DeviceWrapperPrinter(
            function, calling.interface, name, "_running.run", converts=calling.converts
        )
        return printer.wrapper()
    scope = Scope({}, [])
    parameters = parameters_of(calling)
    spelled = [
        each.name if each.default is inspect.Parameter.empty else f"{each.name}={scope.literal(each.default)}"
        for each in parameters
    ]
    call = f"_running.run_on_copies({', '.join(each.name for each in parameters)})"
    return Wrapper([], [], f"def {name}({', '.join(spelled)}):\n    return {call}")


def _require_shippable(function: Function) -> None:
    if calls(function):
        raise LabError(
            "This choice hands a matrix product to a routine that the lab runs, which a package cannot hold. "
            "Pick one that keeps the product's loops, or use choice.jit()."
        )
