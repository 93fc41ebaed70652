"""poseidon-lab: make a numeric kernel faster or more accurate, and measure both.

The entry point is `explore`, which takes a kernel and its inputs, and returns a `Study` to pick a `Choice` from.
`gallery` has kernels to try it on, and `teach` has the tools of the course.
"""

import sys

from poseidon_lab import forks, gallery, teach
from poseidon_lab.api import (
    Check,
    CheckFailed,
    Choice,
    Comparison,
    CostModel,
    Disassembly,
    Export,
    Frontier,
    JointChoice,
    JointStudy,
    Kernel,
    LabError,
    LabWarning,
    Panels,
    Profile,
    Report,
    Study,
    Trace,
    all_floats,
    calibrate,
    call,
    check,
    disassemble,
    explore,
    explore_all,
    explore_jointly,
    inout,
    kernel,
    load,
    log_uniform,
    optimize,
    output,
    read_cost_model,
    read_inputs,
    read_profile,
    read_report,
    read_study,
    record,
    strict,
    uniform,
)
from poseidon_lab.magic import load_ipython_extension

__all__ = [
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
    "calibrate",
    "call",
    "check",
    "disassemble",
    "explore",
    "explore_all",
    "explore_jointly",
    "gallery",
    "inout",
    "kernel",
    "load",
    "load_ipython_extension",
    "log_uniform",
    "optimize",
    "output",
    "read_cost_model",
    "read_inputs",
    "read_profile",
    "read_report",
    "read_study",
    "record",
    "strict",
    "teach",
    "uniform",
]

forks.prepare_for_forks()

# In a notebook, importing the lab is enough to register the cell magic.
if "IPython" in sys.modules:
    _shell = sys.modules["IPython"].get_ipython()
    if _shell:
        load_ipython_extension(_shell)
