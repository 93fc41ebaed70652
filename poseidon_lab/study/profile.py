"""The profile as users see it: one that can be drawn, and read from and written to Poseidon's files."""

from dataclasses import fields
from os import PathLike
from pathlib import Path

from poseidon_lab.files import user_path
from poseidon_lab.plots.profile import profile_plot
from poseidon_lab.plots.style import Figure
from poseidon_lab.profiling import profile
from poseidon_lab.upstream import profiles
from poseidon_lab.upstream.dialects import dialect_named


class Profile(profile.Profile):
    """The ranges, counts and sensitivities of a kernel's operations, over `calls` calls of it.

    Get one from `study.profile` or `lab.read_profile`. `name` is the function's symbol, and `header` has the
    lines above the records in Poseidon's file, as pairs.

    >>> profile = study.profile
    >>> profile.name, "sqrt" in profile.to_frame()["op"].tolist()
    ('quadratic_root', True)
    >>> figure = profile.plot("range")
    >>> profile.save("profiles").suffix
    '.fpprofile'
    """

    def plot(self, show: str = "sensitivity") -> Figure:
        """Return a plotly figure of each operation's "sensitivity", or of its results' "range"."""
        return profile_plot(self.to_frame(), show)

    def save(self, folder: str | PathLike[str], dialect: str = "G2") -> Path:
        """Write it into `folder` as Poseidon's generation "G1" to "G4" reads it, and return the file."""
        return profiles.write_profile(self, user_path(folder), dialect_named(dialect))


def public_profile(recorded: profile.Profile) -> Profile:
    """Return the same records as an object of the public class, which has the methods `plot` and `save`."""
    if isinstance(recorded, Profile):
        return recorded
    return Profile(**{field.name: getattr(recorded, field.name) for field in fields(recorded)})


def read_profile(path: str | PathLike[str], name: str | None = None) -> Profile:
    """Read an .fpprofile file, or from a folder of them the one for the function `name`.

    >>> file = study.profile.save("profiles")
    >>> lab.read_profile(file).name
    'quadratic_root'
    """
    return public_profile(profiles.read_profile(path, name))
