"""The targets that a user can name. A new target is listed here, and nowhere else."""

from poseidon_lab.errors import LabError
from poseidon_lab.targets.cpu.target import CpuTarget
from poseidon_lab.targets.cuda.target import CudaTarget
from poseidon_lab.targets.target import Target

CPU = CpuTarget()
CUDA = CudaTarget()
TARGETS = (CPU, CUDA)
TARGET_NAMES = tuple(target.name for target in TARGETS)


def target_named(name: str) -> Target:
    """Return the target of this name, whether or not the machine has its device."""
    for target in TARGETS:
        if target.name == name:
            return target
    choices = " or ".join(map(repr, TARGET_NAMES))
    raise LabError(f"The target must be {choices}, not {name!r}.")
