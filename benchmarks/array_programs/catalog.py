"""All the programs, by name."""

from . import data_analysis, networks, simulations, solvers, stencils

PROGRAMS = {
    program.name: program
    for module in (stencils, simulations, networks, solvers, data_analysis)
    for program in module.PROGRAMS
}
