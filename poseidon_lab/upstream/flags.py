"""The -poseidon-* flags of an export.

Each function returns a dictionary from flags to their values. A flag goes by its name in G2 without the prefix, until
`Dialect.flag` spells it. A flag that takes no value maps to None.
"""

from pathlib import Path

from poseidon_lab.candidates.coverage import never_run
from poseidon_lab.options import Options
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import Dialect

# Poseidon's default for -poseidon-expansion-components.
_DEFAULT_EXPANSION_COMPONENTS = 2


def herbie_flags(compile_: Compile, stand_in: Path | None) -> dict[str, object]:
    """Return the flags that make Poseidon take its rewrites from `stand_in`, the script that replaces Herbie.

    If `stand_in` is None, the flags turn rewriting off.
    """
    # By default Poseidon also asks Herbie about several outputs at once, as an array. Such a request would take the
    # first unit numbers of its subgraph, and shift the others.
    flags: dict[str, object] = {"herbie-arrays": "false"}
    if stand_in is None:
        flags["enable-herbie"] = "false"
        return flags
    flags["herbie-binary"] = stand_in
    # These switch off two rules by which Poseidon drops rewrites, since a drop would shift the later ordinals.
    flags["min-arm-samples"] = 0
    flags["max-broken-share"] = -1
    if compile_.costs.is_gpu:
        # Otherwise Poseidon would look for a file that describes the GPU to Herbie.
        flags["herbie-platform"] = "default"
    return flags


def generation_flags(compile_: Compile, dialect: Dialect) -> dict[str, object]:
    """Return the flags that only some generations of Poseidon need."""
    if dialect.names_sites:
        # Without this flag, G3 and G4 do not print what they select, and the export's script could not check it.
        return {"print": None}
    if never_run(compile_.function, compile_.profile):
        # Without this flag G2 refuses a profile that lacks an operation.
        return {"loose-coverage": None}
    return {}


def option_flags(options: Options) -> dict[str, object]:
    """Return the flags for those options of a study that decide which units and candidates there are."""
    precision = options.precision
    flags: dict[str, object] = {
        "two-tier-step": precision.two_tier_step,
        "min-uses-split": options.partition.min_uses_split,
        "min-ops-split": options.partition.min_ops_split,
    }
    if precision.expansion_components != _DEFAULT_EXPANSION_COMPONENTS:
        flags["expansion-components"] = precision.expansion_components
    if options.partition.aggressive_dce:
        flags["aggressive-dce"] = None
    if options.pricing.strict_mode:
        flags["strict-mode"] = None
    if not precision.enable_multifloat:
        flags["enable-multifloat"] = "false"
    if not precision.enable_three_tier:
        flags["enable-three-tier"] = "false"
    return flags
