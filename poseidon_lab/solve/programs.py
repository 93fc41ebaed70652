"""Compiles a kernel's versions for a target, and keeps the programs that were used last."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.candidates.versions import Versions
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.targets.points import Points, Program
from poseidon_lab.targets.target import Target
from poseidon_lab.targets.timing import Timer, Timing

# A frontier has about this many points. Each program holds native code, which is freed with it.
_KEPT_PROGRAMS = 32


@dataclass(eq=False)
class Programs:
    versions: Versions
    # The study's own target.
    target: Target
    # Whether the kernel's loops multiply matrices, which decides how a GPU launches every version.
    has_product: bool
    # The one that was used last comes last.
    _recent: dict[tuple[Picks, Target, bool], Program] = field(default_factory=dict, init=False)
    _timers: dict[Target, Timer] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the compiled code and whether there is a device, which hold for this machine only."""
        return Programs, (self.versions, self.target, self.has_product)

    @cached_property
    def scoring_target(self) -> Target:
        """The study's target, or the CPU if this machine lacks that device."""
        return self.target.scoring_target()

    @property
    def _launch(self) -> Launch | None:
        imported = self.versions.kernel.imported
        return imported.launch if imported else None

    def for_scoring(self, picks: Picks, *, guard: bool = True) -> Program:
        """Return a program that is quick to compile. It computes the same bits as `optimized`."""
        function = self.versions.function(picks, guard=guard)
        return self.scoring_target.compile_for_scoring(
            function, launch=self._launch, has_product=self.has_product
        )

    def optimized(self, picks: Picks, target: Target, *, guard: bool = True) -> Program:
        """Return the fastest program for the picks, which is compiled unless it was used recently."""
        key = picks, target, guard
        program = self._recent.pop(key, None) or self._compile(picks, target, guard)
        self._recent[key] = program
        if len(self._recent) > _KEPT_PROGRAMS:
            del self._recent[next(iter(self._recent))]
        return program

    def _compile(self, picks: Picks, target: Target, guard: bool) -> Program:
        function = self.versions.function(picks, guard=guard)
        speculative = None
        if picks and target.speculates:
            speculative = self.versions.speculative(picks, guard=guard)
        return target.compile(
            function, speculative=speculative, launch=self._launch, has_product=self.has_product
        )

    def time(
        self, programs: Sequence[Program], target: Target, points: Points, *, briefly: bool
    ) -> list[Timing]:
        """Return the baseline's timing, and then that of each program."""
        if target not in self._timers:
            self._timers[target] = target.timer(self.optimized((), target), points)
        return self._timers[target].time(programs, briefly=briefly)
