"""Two names of other modules, for the callers that import them from here."""

from poseidon_lab.upstream.ordinals import numbered as numbered  # SHIM
from poseidon_lab.upstream.sampled_subgraph import SAMPLES as SAMPLES  # SHIM
