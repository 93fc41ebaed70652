"""The files of the submodule `NAME.cuda`."""

import json
from collections.abc import Sequence
from importlib import resources

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.printing.helpers import HELPERS, by_name
from poseidon_lab.calls.printing.wrapper import WrapperPrinter
from poseidon_lab.emit.notes import Notes
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function, calls
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.packages.cupy.plan import Planner

_SHIPPED = ("_kernels.py", "_grids.py", "_stages.py", "_running.py")
_DOCSTRING = '''"""The package's function on an NVIDIA GPU, through CuPy.

It takes CuPy's arrays, or NumPy's, which are copied to the device and back. The arrays that it returns are on the
device if any argument is. Each kernel is compiled at its first launch in a process. The code that launches them has
been tested on a simulated device, and has not run on a real GPU.
"""'''
_IMPORT_CUPY = """try:
    import cupy as _cupy
except ImportError as error:
    raise ImportError(f"{__name__} needs CuPy: pip install cupy-cuda12x[ctk], or cupy-cuda13x[ctk]") from error"""

# These take the place of the wrapper's helpers that know only the host's arrays.
_DEVICE_HELPERS = by_name('''
def _converted(name, value, dtype, casting):
    """Return an argument as an array of the dtype. Python's own numbers take any precision."""
    if isinstance(value, _cupy.ndarray):
        # CuPy's conversions flush binary32 subnormals, so only integers are converted.
        if not np.can_cast(value.dtype, dtype, casting if value.dtype.kind in "iub" else "no"):
            raise TypeError(f"{name} must hold {np.dtype(dtype)}, not {value.dtype}")
        return value if value.dtype == dtype else value.astype(dtype)
    if hasattr(value, "__cuda_array_interface__"):
        raise TypeError(f"{name} must be an array of CuPy or NumPy. Pass cupy.from_dlpack({name})")
    return _converted_on_host(name, value, dtype, casting)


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
_ON_HOST = {"_converted_on_host": HELPERS["_converted"].replace("_converted", "_converted_on_host")}


class _DeviceWrapperPrinter(WrapperPrinter):
    HELPERS = _ON_HOST | HELPERS | _DEVICE_HELPERS

    @property
    def array_module(self) -> str:
        return f"_running.array_module({', '.join(self.unpacking.inputs.values())})"


def cuda_submodule(
    version: Version,
    interface: Interface | None,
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
    plan = planner.plan(version.function, launch, version.has_product, shared_sets)
    wrapper = _DeviceWrapperPrinter(version.function, interface, name, "_running.run").wrapper()
    header = "\n".join(f"# {line}" for line in notes.lines())
    imports = [*wrapper.imports, "import numpy as np"]
    start = [f"{header}\n{_DOCSTRING}", "\n".join(imports), _IMPORT_CUPY, "from . import _running"]
    module = "\n\n\n".join(["\n\n".join(start), *wrapper.support, wrapper.definition])
    folder = resources.files("poseidon_lab.packages.cupy.shipped")
    shipped = {file: folder.joinpath(file).read_text("utf-8") for file in _SHIPPED}
    return {"__init__.py": f"{module}\n", "plan.json": json.dumps(plan, indent=1), **shipped, **planner.files}


def _require_shippable(function: Function) -> None:
    if calls(function):
        raise LabError(
            "This choice hands a matrix product to a routine that the lab runs, which a package cannot hold. "
            "Pick one that keeps the product's loops, or use choice.jit()."
        )
