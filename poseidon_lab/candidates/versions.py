"""From picks to functions. Whatever is priced, scored, compiled or printed is made here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.applying import applied
from poseidon_lab.candidates.candidate import Candidate, are_unguarded_copies
from poseidon_lab.candidates.full_range import uses_routines, with_routines
from poseidon_lab.candidates.guards.guarding import Guarding
from poseidon_lab.candidates.speculation import with_frequencies, without_rare_calls
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.profiling.profile import Profile


@dataclass(frozen=True, eq=False)
class Versions:
    """Makes the version of one kernel for any picks."""

    kernel: Kernel
    profile: Profile
    # None if the user asked for no guards.
    guarding: Guarding | None
    # Whether the kernel could run as SIMD code, if it called no library function.
    may_vectorize: bool
    # Whether full-range routines may stand in for the library.
    has_routines: bool = True

    def function(self, picks: Sequence[Candidate], *, guard: bool = True) -> Function:
        """Return the function that defines the picks' results. Without picks, that is the kernel as written."""
        if not picks:
            return self.kernel.body
        return self._applied(picks, "branch" if guard else "off")

    def without_restart(self, picks: Sequence[Candidate]) -> Function | None:
        """Return `function(picks)` with guards that never run the call again, or None if those would not do."""
        if not picks:
            return self.kernel.canonical
        if not self.guarding or are_unguarded_copies(picks):
            return self.function(picks)
        guarding = self.guarding.without_restart(
            picks, by_routines=self.has_routines and uses_routines(picks)
        )
        return replace(self, guarding=guarding).function(picks) if guarding else None

    def speculative(self, picks: Sequence[Candidate], *, guard: bool = True) -> Function:
        """Return the common path of `function(picks)`, with an `expect` wherever that would leave it."""
        function = self._applied(picks, "expect" if guard else "off")
        if picks and self.may_vectorize:
            function = without_rare_calls(function, self.kernel.canonical, self.profile)
            return with_frequencies(function, self.kernel.canonical, self.profile)
        return function

    def local(self, picks: Sequence[Candidate]) -> Function:
        """Return the canonical body with the picks, each guarded at its own output. It calls no full-range routine."""
        if self.guarding and not are_unguarded_copies(picks):
            return self.guarding.locally_applied(picks)
        return applied(self.kernel.canonical, picks)

    def _applied(self, picks: Sequence[Candidate], guards: Guards) -> Function:
        by_routines = self.has_routines and uses_routines(picks)
        if self.guarding and guards != "off" and not are_unguarded_copies(picks):
            function = self.guarding.applied(picks, guards, by_routines=by_routines)
        else:
            function = applied(self.kernel.canonical, picks, guards)
        return with_routines(function) if by_routines else function
