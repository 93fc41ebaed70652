"""The statements of a function's body, and the declarations of a file, as runs of tokens."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from poseidon_lab.patches.c.tokens import ASSIGNMENTS, CannotPatch, Text

Kind: TypeAlias = Literal["block", "simple", "if", "loop", "other", "label", "directive"]
_HEADED: dict[str, Kind] = {"if": "if", "for": "loop", "while": "loop", "switch": "other", "catch": "other"}
_JUMPS = ("return", "throw", "goto", "break", "continue")
# Each of these is followed by brackets that are no function's parameters.
_SPECIFIERS = frozenset(
    "__attribute__ __declspec __launch_bounds__ __align__ alignas _Alignas decltype __typeof__ typeof".split()
)


@dataclass(eq=False)
class Statement:
    """A statement. A simple one is a declaration, an expression or a jump, and ends in a semicolon."""

    kind: Kind
    run: range
    children: list["Statement"] = field(default_factory=list)
    parent: "Statement | None" = None

    def walk(self) -> Iterator["Statement"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> Iterator["Statement"]:
        """Yield the statement itself, and then those around it."""
        yield self
        if self.parent:
            yield from self.parent.ancestors()

    def innermost(self, token: int) -> "Statement":
        inner = next((child for child in self.children if token in child.run), None)
        return inner.innermost(token) if inner else self

    def own_runs(self) -> list[range]:
        """Return the runs that are in none of its children, such as a loop's header."""
        starts = [self.run.start, *(child.run.stop for child in self.children)]
        stops = [*(child.run.start for child in self.children), self.run.stop]
        return [range(start, stop) for start, stop in zip(starts, stops) if stop > start]


def parse_statement(text: Text, start: int) -> Statement:
    statement = _parsed(text, start)
    for child in statement.children:
        child.parent = statement
    return statement


def _parsed(text: Text, start: int) -> Statement:
    word = text[start]
    if text.tokens[start].kind == "directive":
        return Statement("directive", range(start, start + 1))
    if word == "{":
        return _block(text, start)
    if word in _HEADED:
        bracket = start + 2 if text[start + 1] == "constexpr" else start + 1
        children = [_body(text, text.after(bracket))]
        if word == "if" and text[children[0].run.stop] == "else":
            children.append(_body(text, children[0].run.stop + 1))
        return Statement(_HEADED[word], range(start, children[-1].run.stop), children)
    if word == "do":
        body = _body(text, start + 1)
        return Statement("loop", range(start, text.after(body.run.stop + 1) + 1), [body])
    if word in ("try", "else"):
        body = _body(text, start + 1)
        return Statement("other", range(start, body.run.stop), [body])
    if word == "case" or (text.is_name(start) and text[start + 1] == ":"):
        colon = text.find(range(start, len(text.tokens)), [":"])
        return Statement("label", range(start, (colon or start) + 1))
    is_call = text.is_name(start) and word not in _JUMPS and text[start + 1] == "("
    if is_call and text[text.after(start + 1)] == "{":
        # This is a macro that stands for a loop's header.
        body = _body(text, text.after(start + 1))
        return Statement("loop", range(start, body.run.stop), [body])
    end = text.find(range(start, len(text.tokens)), [";", "}"])
    if end is None:
        raise CannotPatch(f"the statement on line {text.line(start)} has no end in the text")
    # A macro may bring its own semicolon.
    return Statement("simple", range(start, end + 1 if text[end] == ";" else max(end, start + 1)))


def _body(text: Text, start: int) -> Statement:
    """Parse the statement that another controls, after any directives such as `#pragma unroll`."""
    while text.tokens[start].kind == "directive":
        start += 1
    return parse_statement(text, start)


def _block(text: Text, start: int) -> Statement:
    end = text.partner(start)
    children = []
    index = start + 1
    while index < end:
        children.append(parse_statement(text, index))
        index = children[-1].run.stop
    return Statement("block", range(start, end + 1), children)


def is_jump(text: Text, statement: Statement) -> bool:
    return text[statement.run.start] in _JUMPS


def is_declaration(text: Text, run: range) -> bool:
    """Whether a simple statement or the start of a `for` declares variables: it starts with a type and a name."""
    if not text.is_name(run.start) or text[run.start] in _JUMPS:
        return False
    end = text.find(run, {*ASSIGNMENTS, ";", "[", "(", "{", ".", "->"})
    head = range(run.start, run.stop if end is None else end)
    words = [index for index in head if text.is_name(index) and text[index - 1] != "::"]
    return len(words) > 1 and all(
        text.is_name(i) or text[i] in "* & :: < > , >>" or text[i].isdigit() for i in head
    )


def declarator_name(text: Text, run: range) -> int:
    """Return the token of the variable that a part of a declaration, between commas, declares."""
    end = text.find(run, {"=", "[", "(", "{"})
    return max(run.start, (run.stop if end is None else end) - 1)


def declarations(text: Text, run: range | None = None) -> list[range]:
    """Return the declarations and directives of a file. Those in a namespace or an `extern "C"` count singly."""
    run = text.all if run is None else run
    found = []
    start = run.start
    while start < run.stop:
        stop = _end_of_declaration(text, range(start, run.stop))
        brace = text.find(range(start, stop), ["{"])
        if brace is not None and _opens_scope(text, range(start, brace)) and text[stop - 1] == "}":
            found += [range(start, brace + 1), *declarations(text, range(brace + 1, stop - 1))]
            found.append(range(stop - 1, stop))
        else:
            found.append(range(start, stop))
        start = stop
    return found


def _opens_scope(text: Text, head: range) -> bool:
    words = [text[index] for index in head]
    return "namespace" in words or (len(words) == 2 and words[0] == "extern" and words[1].startswith('"'))


def _end_of_declaration(text: Text, run: range) -> int:
    if text.tokens[run.start].kind == "directive":
        return run.start + 1
    has_parameters = False
    has_initializer = False
    for index in text.outermost(run):
        word = text[index]
        if word == ";":
            return index + 1
        has_parameters |= word == "(" and text[index - 1] not in _SPECIFIERS
        has_initializer |= word == "=" and text[index - 1] != "operator" and text[run.start] != "template"
        is_body = has_parameters and not has_initializer
        if word == "{" and (is_body or _opens_scope(text, range(run.start, index))):
            return min(text.after(index), run.stop)
    return run.stop


def function_name(text: Text, declaration: range) -> str | None:
    """Return the name of the function that a declaration declares or defines, or None if it is no function's."""
    for index in text.outermost(declaration):
        if text[index] in ("=", "{"):
            break
        if text[index] == "(" and text.is_name(index - 1) and text[index - 1] not in _SPECIFIERS:
            return text[index - 1]
    return None
