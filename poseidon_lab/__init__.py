"""poseidon-lab: make a numeric kernel faster or more accurate, and measure both."""

from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.frontends.loading import kernel, load
from poseidon_lab.inputs.distributions import all_floats, inout, log_uniform, output, uniform
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.explore import explore
from poseidon_lab.study.frontier import Frontier
from poseidon_lab.study.study import Study

__all__ = [
    "Choice",
    "Comparison",
    "Frontier",
    "Kernel",
    "LabError",
    "LabWarning",
    "Profile",
    "Study",
    "all_floats",
    "explore",
    "inout",
    "kernel",
    "load",
    "log_uniform",
    "output",
    "uniform",
]
