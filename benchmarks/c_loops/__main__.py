"""Times the lab's choices for C loops beside gcc -Ofast -march=native, with libmvec.

python -m benchmarks.c_loops [LOOP ...]

Both work in place on the same arrays, which fit the cache. Errors are
mean relative errors on fresh arrays, against the same code in long double. `lab` is the cheapest choice on the
frontier that is no less accurate than gcc, and `baseline` is the lab's code for the loop as written.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import poseidon_lab as lab
from benchmarks.c_loops import held_out, tuning
from benchmarks.c_loops.peers import peers, reference

ELEMENTS = 16384
FEWEST_ELEMENTS = 16
# A sum gives one number a call, so its error is judged on many calls.
SCORED_CALLS = 24
TURNS = 31


class LabLoop:
    """A choice, behind the interface of a `GccLoop`."""

    def __init__(self, choice, function):
        self._run = choice.jit()
        self._function = function

    def bound(self, arguments):
        inputs = [arguments[param.name] for param in self._function.params]
        results = [np.zeros((), type_.dtype) for type_ in self._function.results]
        out = (*results, *(arguments[buffer.name] for buffer in self._function.buffers))

        def call():
            self._run(*inputs, out=out)
            return results[0] if results else None

        return call


def copied(arguments):
    return {
        name: value.copy() if isinstance(value, np.ndarray) else value for name, value in arguments.items()
    }


def outputs(function, result, arguments):
    """Return what a call gave and wrote as one array of binary64 numbers, each rounded to its own format."""
    parts = [np.ravel(result).astype(type_.dtype) for type_ in function.results]
    parts += [arguments[buffer.name].ravel().astype(buffer.type.dtype) for buffer in function.buffers]
    return np.concatenate(parts, dtype=float)


def mean_error(contender, function, calls, exact):
    errors = []
    for arguments, expected in zip(map(copied, calls), exact):
        got = outputs(function, contender.bound(arguments)(), arguments)
        errors.append(np.fmin(1, np.abs(got - expected) / np.maximum(np.abs(expected), sys.float_info.min)))
    return float(np.mean(errors))


def microseconds(contenders, function, given):
    """Return each contender's least time for a call. They take turns, and each timed call follows an untimed one."""
    arguments = copied(given)
    calls = [contender.bound(arguments) for contender in contenders]
    times = [[] for _ in calls]
    for _ in range(TURNS):
        for own, call in zip(times, calls):
            call()
            for buffer in function.buffers:
                arguments[buffer.name][...] = given[buffer.name]
            began = time.perf_counter_ns()
            call()
            own.append((time.perf_counter_ns() - began) / 1000)
    return [min(own) for own in times]


def explored(loop, folder):
    path = Path(folder, f"{loop.name}.c")
    path.write_text(loop.text)
    example = lab.call(**loop.arguments(np.random.default_rng(0), ELEMENTS))
    return lab.explore(lab.load(path, loop.name), example, progress=False)


def measure(loop, study, folder):
    """Return one loop's row of the table."""
    function = study.kernel.body
    rng = np.random.default_rng(1)
    calls = [loop.arguments(rng, ELEMENTS) for _ in range(SCORED_CALLS)]
    in_long_double = reference(loop, folder)
    exact = [outputs(function, *in_long_double(arguments)) for arguments in calls]
    timed = loop.arguments(rng, ELEMENTS)

    builds = peers(loop, folder)
    contenders = {"gcc": builds[np.argmin(microseconds(builds, function, timed))]}
    allowed = mean_error(contenders["gcc"], function, calls, exact)
    # A choice with many times that error on the study's own sample is not worth compiling.
    near = (
        LabLoop(choice, function) for choice in study.frontier if choice.error <= max(30 * allowed, 1e-15)
    )
    matching = (each for each in near if mean_error(each, function, calls, exact) <= allowed)
    contenders["lab"] = next(matching, None) or LabLoop(study.most_accurate(), function)
    contenders["baseline"] = LabLoop(study.baseline, function)

    # The two are called in different ways, so each is spared the time of a call that has next to nothing to do.
    overheads = microseconds(contenders.values(), function, loop.arguments(rng, FEWEST_ELEMENTS))
    times = np.subtract(microseconds(contenders.values(), function, timed), overheads)
    row = {}
    for (name, contender), taken in zip(contenders.items(), times):
        row[name] = taken
        row[f"{name}_error"] = mean_error(contender, function, calls, exact)
    row["ratio"] = row["gcc"] / row["lab"]
    return row


def summarize(title, table):
    mean = statistics.geometric_mean(table.ratio)
    matched = (table.lab_error <= table.gcc_error).sum()
    print(f"{title}: geometric mean {mean:.2f}x, least {table.ratio.min():.2f}x")
    print(f"{title}, as accurate as gcc: {matched} of {len(table)} loops", flush=True)


def main(names):
    halves = {"Tuning": tuning.LOOPS, "Held out": held_out.LOOPS}
    known = {loop.name for loops in halves.values() for loop in loops}
    if unknown := set(names) - known:
        sys.exit(f"There is no loop {', '.join(sorted(unknown))}. There are {', '.join(sorted(known))}.")
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        for title, loops in halves.items():
            chosen = [loop for loop in loops if not names or loop.name in names]
            rows = {loop.name: measure(loop, explored(loop, folder), folder) for loop in chosen}
            if rows:
                tables.append(pd.DataFrame.from_dict(rows, orient="index"))
                print(f"\n{title}: microseconds a call on about {ELEMENTS} elements, and mean relative error")
                print(tables[-1].to_string(float_format="{:.3g}".format))
                summarize(title, tables[-1])
    if len(tables) > 1:
        summarize("All", pd.concat(tables))


if __name__ == "__main__":
    main(sys.argv[1:])
