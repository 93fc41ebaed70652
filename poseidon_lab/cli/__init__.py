"""The `poseidon-lab` command.

The entry points are `main` and `herbie`, which pyproject.toml installs as programs. `parser` declares the
subcommands and their flags. `explore` and `suite` run the subcommand explore on one kernel and on several, `check`
runs the subcommand check, and `commands` the others. All of them use the lab through its public API.
"""

from poseidon_lab.cli.commands import herbie, main

__all__ = ["herbie", "main"]
