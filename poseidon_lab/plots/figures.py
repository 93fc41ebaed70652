"""To be deleted once its callers import from `frontier` and `profile`."""

from poseidon_lab.plots.frontier import frontier_plot
from poseidon_lab.plots.profile import profile_plot

__all__ = ["frontier_plot", "profile_plot"]
