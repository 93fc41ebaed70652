"""The public names of the core, which `poseidon_lab` hands on.

The workbench, the command and the course import the lab from here and from nowhere below, so whatever they can do,
a user's own code can do too.
"""

from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.frontends.loading import kernel, load
from poseidon_lab.inputs.distributions import all_floats, inout, log_uniform, output, uniform
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.strictness import strict
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.cost_model import CostModel, read_cost_model
from poseidon_lab.study.explore import explore
from poseidon_lab.study.frontier import Frontier
from poseidon_lab.study.joint import JointChoice, JointStudy, explore_jointly
from poseidon_lab.study.panels import Panels
from poseidon_lab.study.profile import Profile, read_profile
from poseidon_lab.study.reading import read_study
from poseidon_lab.study.study import Study
from poseidon_lab.study.suite import explore_all
from poseidon_lab.study.tracing import Trace
from poseidon_lab.upstream.export import Export
from poseidon_lab.upstream.reports import Report, read_report

__all__ = [
    "Choice",
    "Comparison",
    "CostModel",
    "Export",
    "Frontier",
    "JointChoice",
    "JointStudy",
    "Kernel",
    "LabError",
    "LabWarning",
    "Panels",
    "Profile",
    "Report",
    "Study",
    "Trace",
    "all_floats",
    "explore",
    "explore_all",
    "explore_jointly",
    "inout",
    "kernel",
    "load",
    "log_uniform",
    "output",
    "read_cost_model",
    "read_profile",
    "read_report",
    "read_study",
    "strict",
    "uniform",
]
