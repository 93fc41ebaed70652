"""A choice for each of several kernels, taken together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, overload

from poseidon_lab.errors import LabError
from poseidon_lab.study.choice import Choice
from poseidon_lab.upstream.dialects import G3
from poseidon_lab.upstream.export import Export

# A mangled C++ name can be longer than a folder's name may be.
_MAX_FOLDER_LETTERS = 80


@dataclass(frozen=True, repr=False)
class JointChoice(Sequence[Choice]):
    """One choice for each study of a `JointStudy`, in their order.

    >>> baseline = lab.explore_jointly([study]).baseline
    >>> len(baseline), baseline.cost
    (1, 1.0)
    >>> (compiled_root,) = baseline.jit()
    >>> print(compiled_root(5.0, 4.0))
    -1.0

    The baseline changes no kernel, so there is nothing to tell Poseidon:

    >>> baseline.apply_rewrites, baseline.export("exports")
    ('', [])
    """

    _choices: tuple[Choice, ...]
    cost: float
    """The predicted cost, as a share of that of all the baselines."""
    error: float
    """The mean of the kernels' errors, weighted by kappa."""

    @overload
    def __getitem__(self, index: int) -> Choice: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Choice, ...]: ...
    def __getitem__(self, index: int | slice) -> Choice | tuple[Choice, ...]:
        return self._choices[index]

    def __len__(self) -> int:
        return len(self._choices)

    def jit(self, target: str | None = None) -> list[Callable[..., Any]]:
        """Compile each choice, and return the functions in the order of the studies, as a `driver` takes them."""
        return [choice.jit(target) for choice in self]

    @property
    def apply_rewrites(self) -> str:
        """The value for -poseidon-apply-rewrites, in which each pick is prefixed with its kernel's name.

        That is the form of Poseidon's generation G3. G2 would apply one list of picks to every kernel. Raises a
        LabError if a changed kernel shares its name with another kernel.
        """
        symbols = [_symbol(choice) for choice in self]
        changed = [choice for choice in self if choice.rows]
        for choice in changed:
            if symbols.count(_symbol(choice)) > 1:
                raise LabError(
                    f"Several kernels are called {_symbol(choice)}, so one string cannot tell them apart. "
                    "Rename them, or use export, which writes a folder for each."
                )
        return ",".join(choice._exporter.string(choice.rows, G3) for choice in changed)

    def export(self, folder: str | PathLike[str], dialect: str = "G2") -> list[Export]:
        """Export each choice that changes its kernel, into a folder of its own inside `folder`."""
        exports = []
        for position, choice in enumerate(self):
            if choice.rows:
                name = f"{position}_{_symbol(choice)[:_MAX_FOLDER_LETTERS]}"
                exports.append(choice.export(Path(folder, name), dialect))
        return exports

    @property
    def _label(self) -> str:
        """Each kernel's name, with what is picked for it."""
        parts = []
        for choice in self:
            state = choice._state
            parts.append(f"{state.request.kernel.name}: {state.findings.label(choice._picks)}")
        return "; ".join(parts)

    def __repr__(self) -> str:
        return f"<JointChoice {self._label}: cost {self.cost:.2f}, weighted error {self.error:.2g}>"


def _symbol(choice: Choice) -> str:
    """Return the name by which Poseidon knows the choice's kernel."""
    return choice._state.findings.profile.name
