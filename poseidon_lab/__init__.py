"""poseidon-lab: make a numeric kernel faster or more accurate, and measure both."""

import sys

from poseidon_lab import forks, gallery, teach
from poseidon_lab.api import (
    Choice,
    Comparison,
    CostModel,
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
    explore,
    explore_all,
    explore_jointly,
    inout,
    kernel,
    load,
    log_uniform,
    output,
    read_cost_model,
    read_profile,
    read_report,
    read_study,
    strict,
    uniform,
)
from poseidon_lab.magic import load_ipython_extension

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
    "gallery",
    "inout",
    "kernel",
    "load",
    "load_ipython_extension",
    "log_uniform",
    "output",
    "read_cost_model",
    "read_profile",
    "read_report",
    "read_study",
    "strict",
    "teach",
    "uniform",
]

forks.prepare_for_forks()

if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
