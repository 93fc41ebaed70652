"""`poseidon-lab explore` on every kernel of some files."""

import argparse
import json
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poseidon_lab.api import LabError, explore_all
from poseidon_lab.cli.inputs import parse_inputs
from poseidon_lab.cli.parser import explore_options
from poseidon_lab.cli.records import json_records

if TYPE_CHECKING:
    import pandas as pd

_FLAGS_FOR_ONE_KERNEL = """
    example name data save report max_ulp budget simplest exportable source own_signature patch package
    package_name export flags
""".split()


def is_suite(args: argparse.Namespace) -> bool:
    """Tell whether the command line asks for a table of kernels, in place of one kernel's study."""
    return len(args.files) > 1 or args.jobs is not None or bool(args.scheduler)


def explore_suite(args: argparse.Namespace) -> str:
    """Explore every kernel of the files, and return the text to print. Refuse flags that apply to one kernel."""
    for name in _FLAGS_FOR_ONE_KERNEL:
        value = getattr(args, name)
        # A flag that was not given is None or False. A given 0 equals False, so identity must decide.
        if value is not None and value is not False:
            raise LabError(f"--{name.replace('_', '-')} is for one kernel, not for a suite.")
    with _dask_client(args.scheduler) as client:
        table = explore_all(
            [Path(file) for file in args.files],
            parse_inputs(args.input),
            executor=client,
            jobs=1 if args.jobs is None else args.jobs,
            tau=args.tau,
            **explore_options(args),
        )
    if args.json:
        return json.dumps(json_records(table), indent=2)
    return _as_text(table)


def _dask_client(address: str | None) -> AbstractContextManager[Any]:
    """Return a context that gives a Dask client for the scheduler at `address`, or None without an address."""
    if not address:
        return nullcontext()
    try:
        from distributed import Client

        return Client(address)
    except ImportError:
        raise LabError("--scheduler needs Dask. Install the dask extra.") from None
    except (OSError, ValueError) as error:
        raise LabError(f"The scheduler {address} cannot be reached: {error}") from None


def _as_text(table: "pd.DataFrame") -> str:
    """Return the suite's table as text. The messages are too long for a column, so they follow the table."""
    shown = table.drop(columns=["message", "study"])
    lines = [shown.to_string(index=False, float_format="{:.3g}".format, na_rep="")]
    for kernel, message in zip(table["kernel"], table["message"]):
        if message:
            lines.append(f"{kernel}: {message}")
    return "\n".join(lines)
