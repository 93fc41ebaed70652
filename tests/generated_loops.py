"""Seeded loops over arrays, in Python and in C, with branches, inner loops, odd indices and carried values.

Each kernel is `loop(n, k, a, x, y, z, picks)`. `x`, `y` and `z` are arrays of floats, and `picks` one of integers.
"""

import random

READ_INDICES = ["i"] * 8 + ["i + 1", "i + k", "2 * i", "2 * i + 1", "3 * i + 2", "n - 1 - i", "k", "picks[i]"]
READ_INDICES += ["i * k", "(i + 1) % n", "i - 1", "7 * i"]
WRITE_INDICES = ["i"] * 8 + ["i + k", "n - 1 - i", "2 * i", "2 * i + 1", "i * k", "k", "picks[i]", "i + 1"]


class Python:
    def head(self):
        return ["def loop(n, k, a, x, y, z, picks):", "    s = 0.0", "    c = 0"]

    def tail(self):
        return ["    return s + c"]

    def statement(self, text):
        return [text]

    def block(self, head, lines):
        return [f"{head}:", *(f"    {line}" for line in lines)]

    def counting(self, name, start, stop, step, lines):
        return self.block(f"for {name} in range({start}, {stop}, {step})", lines)

    def call(self, name, operand):
        return f"abs({operand})" if name == "fabs" else f"math.{name}({operand})"

    def whole(self, operand):
        return f"int({operand})"


class C:
    def __init__(self, real):
        self.real = real

    def head(self):
        real = self.real
        arrays = f"{real} *x, {real} *y, {real} *z, const int *picks"
        return [
            "#include <math.h>",
            f"double loop(int n, int k, {real} a, {arrays}) {{",
            f"{real} s = 0, t, u;",
            "int c = 0;",
        ]

    def tail(self):
        return ["return s + c + x[0] + y[0] + z[0] + picks[0];", "}"]

    def statement(self, text):
        return [f"{text};"]

    def block(self, head, lines):
        word, _, condition = head.partition(" ")
        return [f"{word} ({condition}) {{" if condition else f"{word} {{", *lines, "}"]

    def counting(self, name, start, stop, step, lines):
        test = "<" if step > 0 else ">"
        return self.block(f"for int {name} = {start}; {name} {test} {stop}; {name} += {step}", lines)

    def call(self, name, operand):
        return f"{name}{'f' * (self.real == 'float')}({operand})"

    def whole(self, operand):
        return f"(int)({operand})"


class Generator:
    def __init__(self, seed, language):
        self.random = random.Random(seed)
        self.language = language

    def source(self):
        language = self.language
        body = (
            language.statement("t = a") + language.statement(f"t = {self.number(3)}") + self.statements(2, 3)
        )
        body += language.statement(f"y[{self.random.choice(WRITE_INDICES)}] = t")
        bounds = self.random.choice([(0, "n", 1)] * 4 + [(1, "n - 1", 1), ("n - 1", -1, -1), ("k", "n", 2)])
        loop = [f"    {line}" for line in language.counting("i", *bounds, body)]
        return "\n".join([*language.head(), *loop, *language.tail()]) + "\n"

    def number(self, depth):
        pick = self.random.choice
        if depth == 0:
            return pick(["a", "t", "(a * i)", *[f"{pick('xxxxzzy')}[{pick(READ_INDICES)}]"] * 4])
        if self.random.random() < 0.15:
            return self.language.call("sqrt", self.language.call("fabs", self.number(depth - 1)))
        return f"({self.number(depth - 1)} {pick('+-*')} {self.number(self.random.randrange(depth))})"

    def condition(self):
        return self.random.choice([f"{self.number(1)} > 0"] * 3 + ["i > k", "k > 1", "picks[i] < 20"])

    def statements(self, depth, most):
        return [line for _ in range(self.random.randint(1, most)) for line in self.statement(depth)]

    def statement(self, depth):
        language = self.language
        kinds = ["assign", "store", "store", "sum", "count", "whole"]
        kinds += ["if", "if", "else", "call", "for", "while"] * (depth > 0)
        match self.random.choice(kinds):
            case "assign":
                return language.statement(f"t = {self.number(2)}")
            case "store":
                element = f"{self.random.choice('yz')}[{self.random.choice(WRITE_INDICES)}]"
                return language.statement(f"{element} {self.random.choice(['=', '+='])} {self.number(1)}")
            case "sum":
                return language.statement(f"s += {self.number(2)}")
            case "count":
                return language.statement("c += 1")
            case "whole":
                return language.statement(f"t += {language.whole('x[i] * 9')}")
            case "if":
                return language.block(f"if {self.condition()}", self.statements(depth - 1, 2))
            case "else":
                taken = language.block(f"if {self.condition()}", self.statements(depth - 1, 2))
                return taken + language.block("else", self.statements(depth - 1, 2))
            case "call":
                return language.block("if x[i] > 1", language.statement(f"t = {language.call('atan', 't')}"))
            case "for":
                element = self.random.choice(["x[j]", "x[i + j]", "x[i * k + j]"])
                lines = language.statement(f"t = t * a + {element}")
                if self.random.random() < 0.3:
                    lines += language.block("if t > 1", language.statement("break"))
                return language.counting("j", 0, self.random.choice(["k", "picks[i] % 5"]), 1, lines)
            case "while":
                halving = language.statement("u = u / 2") + language.statement("t += u")
                return language.statement("u = x[i] * 20") + language.block("while u > 1", halving)


def loop_source(seed, language):
    return Generator(seed, language).source()
