"""Random NumPy programs, in which arrays are aliased, rebound and written inside run-time branches and loops.

All numbers are small integers, so no operation rounds and any difference from NumPy is a fault. Each variable keeps
one shape, so nearly every program runs without an exception.
"""

import ast
import random

import numpy as np

VECTORS = ("u", "v", "w")
MATRICES = ("P", "Q")
SCALARS = ("s", "t")
# With a fixed length, arrays of 3 are handled number by number, and those of 17 in loops.
FIXED_LENGTHS = (3, 17)
_DEEPEST_BLOCK = 2


class Program:
    """`source` defines the function `program`. Its arrays must have `length` elements, unless that is None."""

    def __init__(self, seed):
        self._rng = random.Random(seed)
        self.length = self._pick(None, None, None, *FIXED_LENGTHS)
        self._helpers = []
        self._counters = []
        self._is_in_loop = False
        self._is_in_helper = False
        self._names = 0
        self._result = ", ".join(self._rng.sample([*VECTORS, *MATRICES, *SCALARS], self._rng.randint(2, 4)))
        self._has_list = self._rng.random() < 0.25
        if self._has_list:
            self._result += ", np.array(items)"
        body = [*self._prologue(), *self._block(0, self._rng.randint(2, 4)), f"return {self._result}"]
        lines = [*self._helpers, "def program(a, b, A, idx, s, k):", *_indented(body)]
        self.source = "\n".join(lines) + "\n"

    def arguments(self, seed, length):
        """Return two vectors, a square matrix, indices of which some repeat or are negative, a float and a count."""
        rng = np.random.default_rng([seed, length])
        a, b = (rng.integers(-9, 10, length).astype(float) for _ in range(2))
        matrix = rng.integers(-9, 10, (length, length)).astype(float)
        indices = rng.integers(-length, length, length) if length else np.zeros(0, int)
        return a, b, matrix, indices, float(rng.integers(-4, 5)), int(rng.integers(2, 5))

    def _pick(self, *choices):
        return self._rng.choice(choices)

    def _new_name(self, stem):
        self._names += 1
        return f"{stem}{self._names}"

    def _prologue(self):
        lines = ["n = len(a)"]
        if self.length:
            lines = [f"n = {self.length}", "a, b, A, idx = a[:n], b[:n], A[:n, :n], idx[:n]"]
        lines += [
            "u = " + self._pick("a", "a.copy()", "a + b"),
            "v = " + self._pick("b", "b * 2", "u", "np.ones(n)"),
            "w = " + self._pick("np.zeros(n)", "np.arange(n) * 1.0", "a - b", "u[::-1]"),
            "P = " + self._pick("A", "A.copy()", "A + a"),
            "Q = " + self._pick("np.zeros((n, n))", "np.eye(n)", "A * 2", "P.T"),
            "t = " + self._pick("0.0", "s + 1", "a.sum()"),
        ]
        if self._has_list:
            lines.append("items = " + self._pick("[]", "[s]"))
        return lines

    def _fill(self, template, depth=0):
        """Replace each field of the template. A field that occurs twice gets two independent texts."""
        makers = {
            "v": lambda: self._pick(*VECTORS),
            "m": lambda: self._pick(*MATRICES),
            "s": lambda: self._pick(*SCALARS),
            "i": lambda: self._pick("0", "-1", "1", "n // 2", "idx[0]", *self._counters, *self._counters),
            "op": lambda: self._pick("+", "-"),
            "view": lambda: self._vector_view(),
            "V": lambda: self._vector(depth + 1),
            "M": lambda: self._matrix(depth + 1),
            "S": lambda: self._scalar(depth + 1),
            "mask": lambda: self._fill(self._pick("{v} > 0", "{v} < {v}", "{view} > {s}"), depth + 1),
        }
        return template.format_map(_Fields(makers))

    def _is_leaf(self, depth):
        return self._rng.random() < depth / 2.5

    def _vector_view(self):
        views = ("{v}[::-1]", "{v}[:]", "{m}[{i}]", "{m}[:, {i}]", "{m}.T[{i}]", "{v}[None, :][0]")
        return self._fill(self._pick(*views) if self._rng.random() < 0.4 else "{v}")

    def _vector(self, depth):
        if self._is_leaf(depth):
            return self._vector_view()
        template = self._pick(
            *("({V} {op} {V})", "({V} {op} {V})", "({V} {op} {S})", "({V} * 2)", "{V}.copy()", "({V} % 7)"),
            *("np.maximum({V}, {V})", "np.where({mask}, {V}, {S})", "{V}[idx]", "np.full(n, {S})"),
            *("({M}.sum(axis=0) % 7)", "({M} @ {v} % 7)", "(np.cumsum({V}) % 7)", "np.roll({V}, 1)"),
            *(
                "{M}[idx, idx[::-1]]",
                "{M}.ravel()[:n]",
                "np.asarray({V})",
                "np.concatenate(({V}[1:], {V}[:1]))",
            ),
        )
        return self._fill(template, depth)

    def _matrix(self, depth):
        if self._is_leaf(depth):
            return self._fill(self._pick("{m}", "{m}", "{m}.T", "{m}[::-1]"))
        template = self._pick(
            *("({M} {op} {M})", "({M} {op} {V})", "({V}[:, None] {op} {V})", "{M}.copy()", "{M}.T"),
            *("{M}[idx]", "{M}[:, idx]", "{M}.reshape(-1).reshape(n, n)", "({M} @ {m} % 7)"),
        )
        return self._fill(template, depth)

    def _scalar(self, depth):
        if self._is_leaf(depth):
            return self._fill(self._pick("{s}", "{s}", "1.0", "{v}[{i}]", "{m}[{i}, {i}]"))
        template = self._pick(
            *("({S} {op} {S})", "({V}.sum() % 7)", "{V}.max()", "({V} @ {v} % 7)", "({v}[{mask}].sum() % 7)"),
            *("max({S}, {S})", "({S} if {s} > 0 else {S})", "{V}[{i}]", "(sum(x for x in {V} if x > 0) % 7)"),
        )
        return self._fill(template, depth)

    def _condition(self):
        template = self._pick(
            *("{S} > 0", "{S} < {S}", "({mask}).any()", "{s} > 0 and {S} < 3", "{s} < 0 or {S} > 2"),
            *("k > 2", "n > 4", "{i} % 2 == 0"),
        )
        return self._fill(template, 1)

    def _simple_statement(self):
        rebinding = (
            *("{v} = {V}", "{v} = {V}", "{v} = {view}", "{m} = {M}", "{s} = {S}", "{s} {op}= {S}"),
            *("u, v = v, u", "u, v, w = v, w, u", "P, Q = Q, P", "{v} = {V} if {s} > 0 else {V}"),
        )
        writing = (
            *("{v} {op}= {V}", "{v} {op}= {S}", "{view}[:] = {V}", "{view}[{i}] = {S}", "{v}[{i}] {op}= {S}"),
            *("{v}[1:] = {V}[:-1]", "{v}[:-1] {op}= {V}[1:]", "{v}[::2] = {V}[::2]", "{v}[{i}:] = {S}"),
            *("{view}[{mask}] = {S}", "{v}[{mask}] {op}= {S}", "{view}[idx] = {V}", "{v}[idx] {op}= {V}"),
            *("mask = {mask}; {v}[mask] = {V}[mask]", "np.add({V}, {V}, out={view})"),
            *("{m} {op}= {M}", "{m}[...] = {M}", "{m}[{i}] = {V}", "{m}[:, {i}] {op}= {V}", "{m}[idx] = {M}"),
            *("{m}[1:, :-1] = {M}[:-1, 1:]", "{m}[{m} > 0] = {S}", "{m}.reshape(-1)[1:n + 1] = {V}"),
            *("{view}.ravel()[0] = {S}", "{m}.flat[{i}] = {S}"),
        )
        if self._has_list and not self._is_in_helper and self._rng.random() < 0.3:
            return self._fill("items.append({S})", 1)
        return self._fill(self._pick(*self._pick(rebinding, writing)), self._pick(0, 1))

    def _block(self, depth, count=None):
        statements = []
        for _ in range(count or self._rng.randint(1, 2)):
            if depth < _DEEPEST_BLOCK and self._rng.random() < 0.45:
                compound = self._pick(self._if, self._if, self._for, self._for, self._while, self._call)
                statements.append(compound(depth + 1))
            else:
                statements.append([self._simple_statement()])
        if depth and self._rng.random() < 0.3:
            jumps = ["break", "continue"] if self._is_in_loop else []
            jump = self._pick(*jumps, f"return {self._result}")
            statements.insert(self._rng.randint(0, len(statements)), [f"if {self._condition()}: {jump}"])
        return [line for statement in statements for line in statement]

    def _if(self, depth):
        lines = [f"if {self._condition()}:", *_indented(self._block(depth))]
        if self._rng.random() < 0.5:
            lines += ["else:", *_indented(self._block(depth))]
        return lines

    def _loop_body(self, depth, counters=()):
        outer = self._counters, self._is_in_loop
        self._counters = [*self._counters, *counters]
        self._is_in_loop = True
        lines = _indented(self._block(depth))
        self._counters, self._is_in_loop = outer
        return lines

    def _for(self, depth):
        counter = self._new_name("i")
        kind = self._pick("positions", "positions", "count", "items")
        if kind == "count":
            return [f"for {counter} in range({self._pick('k', '2')}):", *self._loop_body(depth)]
        if kind == "items":
            header = self._fill(f"for {counter}, t in enumerate({{view}}[:4]):")
        else:
            header = (
                f"for {counter} in {self._pick('range(min(n, 4))', 'range(1, n // 2)', 'range(n)[:-4:-1]')}:"
            )
        return [header, *self._loop_body(depth, [counter])]

    def _while(self, depth):
        counter = self._new_name("j")
        header = f"while {counter} < 3 and ({self._condition()}):"
        return [f"{counter} = 0", header, f"    {counter} += 1", *self._loop_body(depth)]

    def _call(self, depth):
        """Call a new function, which has the variables of its caller as parameters and returns one of them."""
        name = self._new_name("helper")
        kind = self._pick(VECTORS, VECTORS, MATRICES, SCALARS)
        outer = self._counters, self._is_in_loop, self._is_in_helper, self._result
        self._counters = []
        self._is_in_loop = False
        self._is_in_helper = True
        self._result = self._pick(*kind)
        body = [*self._block(depth - 1, 2), f"return {self._pick(*kind)}"]
        self._counters, self._is_in_loop, self._is_in_helper, self._result = outer
        self._helpers += [f"def {name}(u, v, w, P, Q, s, t, idx, n, k):", *_indented(body), ""]
        passed = self._fill("{view}, {v}, {v}, {m}, {m}, s, t, idx, n, k")
        return [f"{self._pick(*kind)} = {name}({passed})"]


class Map(Program):
    """A program that treats all elements alike, mostly through masks, so that its kernel may well be pointwise."""

    def __init__(self, seed):
        self._rng = random.Random(seed)
        self.length = None
        self._counters = []
        self._is_in_loop = False
        self._names = 0
        self._result = self._pick("u", "v, w", "u, v, w", "w, t")
        prologue = ["u, v, w, t = a * 1, b.copy(), np.zeros_like(a), s + 1", "mask = a > 0"]
        body = [*prologue, *self._block(0, self._rng.randint(3, 6)), f"return {self._result}"]
        self.source = "\n".join(["def program(a, b, s, k):", *_indented(body)]) + "\n"

    def arguments(self, seed, length):
        a, b, _, _, s, k = super().arguments(seed, length)
        return a, b, s, k

    def _vector_view(self):
        return self._fill(self._pick("{v}", "{v}", "{v}[:]", "{v}[...]"))

    def _vector(self, depth):
        if self._is_leaf(depth):
            return self._fill(self._pick("{v}", "{v}", "a", "b"))
        return self._fill(self._pick("({V} {op} {V})", "({V} {op} {S})", "np.where({mask}, {V}, {S})"), depth)

    def _scalar(self, depth):
        return self._fill(self._pick("{s}", "1.0"))

    def _condition(self):
        return self._fill(self._pick("{s} > 0", "{s} < 2", "k > 2"))

    def _simple_statement(self):
        chosen = self._fill(self._pick("mask", "mask", "~mask", "{mask}"))
        template = self._pick(
            *(
                "{v} = {V} * 1",
                "{v} = {view}",
                "{view}[:] = {V}",
                "{v} {op}= {V}",
                "u, v = v, u",
                "t {op}= {S}",
            ),
            *("mask = {mask}", "mask &= {mask}", "mask[{mask}] = False", "{v}[M] = {S}", "{v}[M] {op}= {S}"),
            *("{v}[M] = {V}[M]", "{v}[M] {op}= {V}[M] * 2", "part = {V}[M]; {v} -= 1; {v}[M] = part"),
            *("part = {V}[M]; part[part > 0] = {S}; {v}[M] = part", "np.add({V}, 1, out={v}, where=M)"),
            *("assert ({V} < 15).all()", "assert not ({V} > 12).any() or {s} > 0"),
        )
        return self._fill(template.replace("[M]", f"[{chosen}]").replace("=M", f"={chosen}"), 1)

    def _for(self, depth):
        return [f"for _ in range({self._pick('k', '2')}):", *self._loop_body(depth)]

    def _call(self, depth):
        return self._if(depth)


def with_copied_values(source):
    """Return the program with a copy of each value that it assigns to a part of an array.

    That should change nothing. But NumPy overlooks some overlaps of vectors with unequal strides, as in
    `A[1] = A[:, 0]`, and then reads elements that it has already overwritten.
    """
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            node.value = ast.Call(ast.parse("np.copy", mode="eval").body, [node.value], [])
    return ast.unparse(tree)


class _Fields:
    def __init__(self, makers):
        self._makers = makers

    def __getitem__(self, name):
        return self._makers[name]()


def _indented(lines):
    return [f"    {line}" for line in lines]
