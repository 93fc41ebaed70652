"""One kind of call of a decorated function.

The function is read at the first call of each kind, and the cache's key is a hash of the kernel that comes of it. So
it changes with any helper, global or fixed value that the results depend on, and not with a comment. The cache then
only has to hold a choice for that kernel. All that ties the kernel to the caller's objects comes from the reading.
"""

import hashlib
import json
import re
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from poseidon_lab.calls.call import Call
from poseidon_lab.calls.drop_in import Runner
from poseidon_lab.calls.interface import Interface, interface_of
from poseidon_lab.calls.mentions import mentioned_names
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.pausing import undecorated
from poseidon_lab.calls.reading import read_calls
from poseidon_lab.calls.recording import Drawn, Sampler
from poseidon_lab.calls.running import Line, copy_of
from poseidon_lab.errors import LabError
from poseidon_lab.files import code_digest
from poseidon_lab.frontends import partial
from poseidon_lab.frontends.partial.patterns import Match, Pattern
from poseidon_lab.frontends.partial.signatures import name_of
from poseidon_lab.ir import stored
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Check, Instr
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.study.optimizing.cache import Verdict
from poseidon_lab.study.optimizing.settings import Settings, bytecode_of
from poseidon_lab.study.study import Study
from poseidon_lab.targets.registry import CPU, target_named

# A key begins with at most this much of the function's name, so that a person can find its files.
_NAME_LETTERS = 40
# It ends with this many hexadecimal digits of the hash.
_KEY_DIGITS = 32


@dataclass(frozen=True, eq=False)
class Reading:
    """The kernel for a kind of call, and what ties it to the calls."""

    body: Function
    interface: Interface
    settings: Settings

    @cached_property
    def key(self) -> str:
        # A float and an np.float64 have the same key, unless the kernel tells them apart.
        forms = [(one.name, one.form.dtype, one.form.rank) for one in self.interface.pattern.inputs]
        devices = [CPU.calibration_key(), target_named(self.settings.options["target"]).calibration_key()]
        ingredients: list[Any] = [code_digest(), devices, self.settings.key(), meaning_of(self.body), forms]
        ingredients += self._bytecodes()
        digest = hashlib.sha256(json.dumps(ingredients, default=repr).encode()).hexdigest()
        name = re.sub(r"[^A-Za-z0-9_]", "_", self.body.name)[:_NAME_LETTERS]
        return f"{name}-{digest[:_KEY_DIGITS]}"

    def _bytecodes(self) -> list[Any]:
        """Return the code that runs in the function and in the helpers that it names.

        The kernel is read from the text of their files, which may have been edited since they were imported.
        """
        values = [self.interface.pattern.function, *(each.expected for each in self.interface.constants)]
        functions = [undecorated(getattr(value, "__func__", value)) for value in values]
        return [bytecode_of(each.__code__) for each in functions if isinstance(each, types.FunctionType)]


def meaning_of(body: Function) -> str:
    """Return text that is the same for two kernels if they differ at most in where their source stands."""

    def unplaced(instr: Instr) -> list[Instr]:
        if isinstance(instr, Check):
            # Its message may name a line.
            return [replace(instr, location=None, message="")]
        return [replace(instr, location=None)]

    return json.dumps(stored.write_function(body.map_instructions(unplaced)), default=repr)


def pattern_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Pattern:
    """Return a call's pattern, without the attributes that the function cannot use. It holds copies of the arrays."""
    attributes = mentioned_names(Pattern.of(function, args, kwargs))
    pattern = Pattern.of(function, args, kwargs, attributes)
    return replace(pattern, examples={name: copy_of(value) for name, value in pattern.examples.items()})


def read(pattern: Pattern, covered: set[Line] | None, settings: Settings) -> Reading:
    """Make the kernel for a pattern, or raise a LabError. The original is not called."""
    if not pattern.inputs:
        raise LabError("Its arguments hold no number or array that a kernel can read.")
    specialized = partial.specialize(pattern, covered)
    body = replace(specialized.function, name=name_of(pattern.function))
    return Reading(body, interface_of(specialized, covered), settings)


def read_recorded(function: Any, recorded: Sequence[Call], settings: Settings) -> Reading:
    """Make the kernel that `explore` makes for these calls, for which the original runs on copies of them."""
    return reading_of(read_calls(function, recorded, settings.options["seed"]).kernel, settings)


def reading_of(kernel: Kernel, settings: Settings) -> Reading:
    origin = origin_of(kernel)
    assert origin
    return Reading(kernel.body, origin.needed_interface(), settings)


class Kind:
    """The calls that fit one pattern. They are recorded until there is a verdict on them."""

    def __init__(self, pattern: Pattern, reading: Reading | None) -> None:
        """Without a reading, the function cannot be read for these calls."""
        self.reading = reading
        self.pattern = reading.interface.pattern if reading else replace(pattern, examples={})
        self.sampler = Sampler(pattern.function)
        self.calls = 0
        self.points = 0
        # This is the time on the monotonic clock at which to look again for the verdict of another process.
        self.next_look = 0.0
        # This says that it has had enough points, so that only another process can keep it from being explored.
        self.is_due = False
        self.verdict: Verdict | None = None
        self.study: Study | None = None
        # This is set if the verdict is that the drop-in replaces the original.
        self.runner: Runner | None = None

    def needed_reading(self) -> Reading:
        assert self.reading, "a kind without a reading has its verdict from the start"
        return self.reading

    def adopt(self, reading: Reading) -> None:
        """Go on with a reading of the recorded calls, unless it is of the same kernel. It may fix more values."""
        if reading.key == self.needed_reading().key:
            return
        # The recorded calls of a bound method have copies of its object, and later calls have the object itself.
        self.pattern = replace(reading.interface.pattern, function=self.pattern.function)
        self.reading = replace(reading, interface=replace(reading.interface, pattern=self.pattern))

    def match(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Match | None:
        """Return what the call holds, if it is of this kind."""
        match = self.pattern.match(args, kwargs)
        if isinstance(match, str):
            return None
        constants = self.reading.interface.constants if self.reading else ()
        return match if all(constant.is_unchanged() for constant in constants) else None

    def keep(self, drawn: Drawn | None, match: Match) -> None:
        """Record a call. It has a point for each element of its largest array, or one if it has no array."""
        if drawn:
            self.sampler.keep(drawn)
        self.calls += 1
        self.points += max((np.size(value) for value in match.values.values()), default=1)

    def settle(self, verdict: Verdict, study: Study | None = None, runner: Runner | None = None) -> None:
        """End the recording."""
        self.study = study
        self.runner = runner
        self.verdict = verdict
        if study:
            self.sampler = Sampler(self.pattern.function)
