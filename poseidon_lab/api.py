"""The lab's public names. `poseidon_lab.teach` re-exports the teaching tools, and `poseidon_lab` the rest.

The workbench, the command and the course import the lab from here and from nowhere below, so whatever they can do,
a user's own code can do too.
"""

from poseidon_lab.analysis.bits import Bits, bits
from poseidon_lab.analysis.calls import error_growth, trace
from poseidon_lab.analysis.chart import Chart
from poseidon_lab.analysis.conditioning import conditioning
from poseidon_lab.analysis.disassembly import Disassembly, disassemble
from poseidon_lab.analysis.products import emulated_product, pipeline, product_errors
from poseidon_lab.analysis.spacing import spacing
from poseidon_lab.calls.call import call
from poseidon_lab.calls.recording import record
from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.frontends.loading import kernel, load
from poseidon_lab.inputs.distributions import all_floats, inout, log_uniform, output, uniform
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.strictness import strict
from poseidon_lab.study.checking.check import check
from poseidon_lab.study.checking.report import Check, CheckFailed
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.comparison import Comparison
from poseidon_lab.study.cost_model import CostModel, calibrate, read_cost_model
from poseidon_lab.study.explore import explore
from poseidon_lab.study.frontier import Frontier
from poseidon_lab.study.input_files import read_inputs
from poseidon_lab.study.joint import JointStudy, explore_jointly
from poseidon_lab.study.joint_choice import JointChoice
from poseidon_lab.study.optimizing.decorator import optimize
from poseidon_lab.study.panels import Panels
from poseidon_lab.study.profile import Profile, read_profile
from poseidon_lab.study.reading import read_study
from poseidon_lab.study.study import Study
from poseidon_lab.study.suite.exploring import explore_all
from poseidon_lab.study.tracing import Trace
from poseidon_lab.upstream.export import Export
from poseidon_lab.upstream.reports import Report, read_report

__all__ = [
    "Bits",
    "Chart",
    "Check",
    "CheckFailed",
    "Choice",
    "Comparison",
    "CostModel",
    "Disassembly",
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
    "bits",
    "calibrate",
    "call",
    "check",
    "conditioning",
    "disassemble",
    "emulated_product",
    "error_growth",
    "explore",
    "explore_all",
    "explore_jointly",
    "inout",
    "kernel",
    "load",
    "log_uniform",
    "optimize",
    "output",
    "pipeline",
    "product_errors",
    "read_cost_model",
    "read_inputs",
    "read_profile",
    "read_report",
    "read_study",
    "record",
    "spacing",
    "strict",
    "trace",
    "uniform",
]
