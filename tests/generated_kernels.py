"""Generated Python kernels, for properties that must hold of every kernel.

`kernels()` is a Hypothesis strategy, so a failure shrinks to a small kernel. `source(seed)` and `inputs(seed)` give
a fixed kernel of the same grammar, for tests that are too slow to shrink and run on a few chosen cases.

On its inputs a kernel raises nothing in CPython, every value is finite, and every function is the C library's, so
the baseline has CPython's bits.
"""

import random
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import poseidon_lab as lab

LENGTH = 4
RANGE = (-3.0, 3.0)
_MAX_NESTING = 2
_PRELUDE = """import math

import numpy as np

WEIGHTS = (0.5, -1.25, 0.1, 2.0)


def damp(values, position, amount):
    values[position] = values[position] * 0.5 + amount
    return values[0]


"""
# A product has one bounded factor, so no chain of them overflows. What is compared has a small offset,
# since the exact reference cannot decide a tie between two irrational numbers.
_FORMS = [
    *["({} + {})", "({} - {})", "({} + {})", "({} * math.sin({}))", "({} * 0.3)", "({} / (1.5 + abs({})))"],
    *["math.cos({})", "math.exp(-abs({}) / 64)", "math.sqrt(abs({}))", "math.log1p(abs({}))"],
    *[
        "math.atan({})",
        "math.tanh({}) ** 2",
        "math.atan2({}, {})",
        "max({}, {} + 0.013)",
        "min({}, {} + 0.013)",
        "(-{})",
    ],
    *["float(math.floor({}))", "(0.5 * round({}))", "(1.0 * math.ceil({}))", "({} % 1.5)", "({} // 0.75)"],
]


@dataclass(frozen=True)
class GeneratedKernel:
    # This text defines the function `kernel`.
    source: str
    # This is what `lab.explore` takes for it.
    inputs: dict

    def points(self, seed, count):
        """Yield the arguments for single calls of the kernel, within its inputs."""
        generator = np.random.default_rng(seed)
        for _ in range(count):
            numbers = [*generator.uniform(*RANGE, 2).tolist(), int(generator.integers(1, LENGTH + 1))]
            arrays = [generator.uniform(*RANGE, LENGTH) for name in self.inputs if name in ("a", "b")]
            yield [*numbers, *arrays]


class _DrawnRandom:
    """The methods of `random.Random` that `_Writer` uses, with every choice made by Hypothesis."""

    def __init__(self, draw):
        self.draw = draw

    def choice(self, options):
        return options[self.randrange(0, len(options))]

    def randrange(self, start, stop):
        return self.draw(st.integers(start, stop - 1))

    def randint(self, least, most):
        return self.randrange(least, most + 1)

    def random(self):
        # Hypothesis shrinks toward 0, and the writer takes its simplest option for a draw near 1.
        return (99 - self.randrange(0, 100)) / 100

    def uniform(self, low, high):
        return low + (high - low) * self.random()


class _Writer:
    """Writes one kernel, with a method for each rule of the grammar. It tracks the variables that are in scope."""

    def __init__(self, choices):
        self.random = choices
        self.reads_array = self.random.random() < 0.5
        self.updates_array = self.random.random() < 0.25
        self.count = self.random.randint(1, LENGTH)
        self.numbers = ["x", "y"]
        self.counters = []
        self.lists = []
        self.arrays = ["b"] if self.updates_array else []
        self.names = 0

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def index(self):
        constant = str(self.random.randrange(-LENGTH, LENGTH))
        return self.random.choice([constant, constant, "n - 1", *self.counters])

    def sequence(self):
        given = ["a"] if self.reads_array else []
        return self.random.choice(["WEIGHTS", *given, *self.lists, *self.arrays])

    def number(self, depth=2):
        draw = self.random.random()
        if depth and draw < 0.7:
            form = self.random.choice(_FORMS)
            return form.format(*(self.number(depth - 1) for _ in range(form.count("{}"))))
        if depth and draw < 0.75:
            return f"({self.number(depth - 1)} if {self.condition()} else {self.number(depth - 1)})"
        if depth and draw < 0.8:
            part = self.random.choice(["", "[1:]", "[:n]", "[::-1]"])
            name = self.sequence()
            items = name + part
            if name not in ("WEIGHTS", "a"):
                items = f"v + 0.013 * k for k, v in enumerate({items})"
            return f"{self.random.choice(['max', 'min'])}({items})"
        draw = self.random.random()
        if draw < 0.6:
            return self.random.choice(self.numbers)
        if draw < 0.9:
            return f"{self.sequence()}[{self.index()}]"
        return repr(round(self.random.uniform(0.1, 3), 2))

    def condition(self):
        test = f"{self.number(1)} {self.random.choice(['<', '>', '<=', '>='])} {self.number(0)} + 0.017"
        if self.random.random() < 0.2:
            return f"{test} {self.random.choice(['and', 'or'])} {self.number(0)} > 0.017"
        return test

    def block(self, nesting, count):
        """What a nested block defines is not used after it, since it may not have run."""
        known = [list(names) for names in (self.numbers, self.lists, self.arrays)]
        lines = [line for _ in range(count) for line in self.statement(nesting)]
        if nesting:
            self.numbers, self.lists, self.arrays = known
        return [f"    {line}" for line in lines]

    def statement(self, nesting):
        kinds = [self.definition, self.update, self.update, self.container]
        if self.lists or self.arrays:
            kinds += [self.store, self.store]
        if nesting < _MAX_NESTING:
            kinds += [self.branch, self.loop]
        return self.random.choice(kinds)(nesting)

    def definition(self, _):
        value = self.number(3)
        self.numbers.append(self.fresh("t"))
        return [f"{self.numbers[-1]} = {value}"]

    def update(self, _):
        return [f"{self.random.choice(self.numbers)} {self.random.choice(['+=', '-='])} {self.number()}"]

    def container(self, _):
        items = f"[{', '.join(self.number(1) for _ in range(LENGTH))}]"
        if self.random.random() < 0.3:
            values = [f"np.zeros({LENGTH})", f"np.array({items})"]
            for name in self.arrays:
                values += [name, f"{name}[::-1]"]
            self.arrays.append(self.fresh("w"))
            return [f"{self.arrays[-1]} = {self.random.choice(values)}"]
        values = [items, f"[{self.number(1)}] * {LENGTH}"]
        for name in self.lists:
            values += [name, f"{name}[:]", f"{name}[::-1]", f"list({name})", f"{name}[1:] + {name}[:1]"]
        self.lists.append(self.fresh("u"))
        return [f"{self.lists[-1]} = {self.random.choice(values)}"]

    def store(self, _):
        name = self.random.choice(self.lists + self.arrays)
        first, second = f"{name}[{self.index()}]", f"{name}[{self.index()}]"
        choices = [
            f"{first} = {self.number()}",
            f"{first} += {self.number()}",
            f"{first}, {second} = {second}, {first}",
            f"{first} -= damp({name}, {self.index()}, {self.number(1)})",
        ]
        return [self.random.choice(choices)]

    def branch(self, nesting):
        lines = [f"if {self.condition()}:", *self.block(nesting + 1, 2)]
        if self.random.random() < 0.5:
            lines += ["else:", *self.block(nesting + 1, 1)]
        return lines

    def loop(self, nesting):
        counter = self.fresh("i")
        heads = [
            [f"for {counter} in range(n):"],
            [f"for {counter} in range({LENGTH}):"],
            [f"for {counter}, item in enumerate({self.sequence()}):", "    x += 0.25 * item"],
            [f"{counter} = -1", f"while {counter} < n - 1:", f"    {counter} += 1"],
        ]
        lines = self.random.choice(heads)
        self.counters.append(counter)
        if self.random.random() < 0.3:
            lines += [f"    if {self.condition()}:", f"        {self.random.choice(['break', 'continue'])}"]
        lines += self.block(nesting + 1, 2)
        self.counters.pop()
        return lines

    def function(self):
        arguments = ["x", "y", "n: int"]
        lines = []
        if self.reads_array:
            arguments.append("a")
            lines.append("    x += 0.5 * a[0]")
        if self.updates_array:
            arguments.append("b")
            lines.append("    b[0] += y")
        lines += self.block(0, self.random.randint(3, 7))
        terms = self.numbers + [f"{name}[{self.index()}]" for name in self.lists + self.arrays]
        results = [" + ".join(terms)]
        if self.random.random() < 0.3:
            results.append(self.number())
        return "\n".join(
            [f"def kernel({', '.join(arguments)}):", *lines, f"    return {', '.join(results)}", ""]
        )

    def inputs(self):
        given = {"x": RANGE, "y": RANGE, "n": self.count}
        if self.reads_array:
            given["a"] = lab.uniform(*RANGE, shape=LENGTH)
        if self.updates_array:
            given["b"] = lab.inout(lab.uniform(*RANGE, shape=LENGTH))
        return given

    def kernel(self):
        return GeneratedKernel(_PRELUDE + self.function(), self.inputs())


@st.composite
def kernels(draw):
    return _Writer(_DrawnRandom(draw)).kernel()


def source(seed):
    return _Writer(random.Random(seed)).kernel().source


def inputs(seed):
    return _Writer(random.Random(seed)).inputs()
