"""Writes a package's README.md."""

import re
import reprlib
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.emit.notes import Notes
from poseidon_lab.frontends.partial.nodes import Fixed, Node, Structure, Variable, form_text, path_text
from poseidon_lab.packages.calling import Calling, is_double
from poseidon_lab.packages.library import Library
from poseidon_lab.packages.library.interface import Interface as CInterface
from poseidon_lab.packages.library.interface import declaration
from poseidon_lab.packages.names import Names
from poseidon_lab.packages.other_arrays import reads_dtypes
from poseidon_lab.packages.python.literals import is_plain
from poseidon_lab.packages.python.module import PythonModule
from poseidon_lab.packages.python.unpacking import object_of, stored_inputs
from poseidon_lab.packages.stored_points import StoredPoints

_COLUMNS = 110
_PAGE = """\
# {title}

This is `{function}` as compiled code, written by poseidon-lab.
It needs only NumPy to run, and gcc or clang with POSIX threads to build. `CC` names the compiler.

```sh
pip install .
python {test_file}
```

## Call it from Python

```python
from {module} import {function}
```

{calling}

The module's `set_threads(n)` limits the threads of a large call, which changes no result. By default they
are `OMP_NUM_THREADS`, or else all the cores that the process may use. Its `instruction_set()` says which code
runs on this CPU: "avx512", "avx2" or "plain".

## Ranges

{ranges}

## Error

{error}

## Outside the ranges

{outside}

## Calls that raise

The package does not hold the original. In these cases it raises its `UnsupportedCall`, which is both a
`TypeError` and a `ValueError`, and leaves the arguments as they were:

{raising}
{built_in}
## Derivation

{derivation}

## Call it from C, C++ or Fortran

The folder `c` is a library of its own, without Python. `c/{prefix}.h` describes it, and serves C and C++ alike:

```c
{declarations}
```

The first runs one point, and the second runs `count` of them. Both return 0, or a status that `{prefix}_message`
explains. In Fortran, `use {prefix}_library` declares the same two.

```sh
cc -O2 -c c/{prefix}.c -o {prefix}.o
cc -I c main.c {prefix}.o -lm -pthread
c++ -I c main.cpp {prefix}.o -pthread
gfortran c/{prefix}.f90 main.f90 {prefix}.o -pthread
```
"""


def page(
    names: Names, calling: Calling, module: PythonModule, library: Library, notes: Notes, stored: StoredPoints
) -> str:
    """Return the page in Markdown."""
    ranges = [_item(_text(each)) for each in notes.ranges.split("; ") if each]
    return _PAGE.format(
        title=_text(names.module),
        module=names.module,
        test_file=names.test_file,
        function=names.function,
        calling=_paragraphs(*_about_calls(names, calling, module)),
        ranges="\n".join(["It was explored on these inputs:", "", *ranges])
        if ranges
        else "It takes no inputs.",
        error=_paragraphs(*_about_error(names, notes, stored)),
        outside=_paragraphs(f"A call does not raise merely for being outside them. {_text(notes.outside)}"),
        raising="\n".join(map(_item, _raising_calls(calling, module))),
        built_in=_built_in(calling.interface),
        derivation=_paragraphs(_text(notes.derivation) or "It is the function as it was written."),
        prefix=library.prefix,
        declarations=_declarations(library),
    )


def _text(words: str) -> str:
    """Return a user's words so that Markdown shows them as they are."""
    printable = "".join(letter if letter.isprintable() else " " for letter in words)
    return re.sub(
        r"[\\`]|\*(?! )|(?<! )\*|<(?=[A-Za-z/!?])|(?<=\])\(|\b_|_\b", lambda found: f"\\{found[0]}", printable
    )


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    # A line that began with an operator would be taken for the start of a list or a quotation.
    glued = re.sub(r" (?=[-+*>#=])", "\0", text)
    lines = textwrap.wrap(
        glued,
        _COLUMNS,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(map(_wrapped, texts))


def _item(text: str) -> str:
    return _wrapped(text, "- ", "  ")


def _about_calls(names: Names, calling: Calling, module: PythonModule) -> Iterator[str]:
    call = f"`{names.function}{module.parameters.replace('`', '')}`"
    ufunc = module.ufunc
    if ufunc and ufunc.is_the_function:
        yield (
            f"{call} is a NumPy ufunc from {_listed(ufunc.dtypes[: ufunc.input_count])} to "
            f"{_listed(ufunc.dtypes[ufunc.input_count :])}. It broadcasts, and takes `out=`, `where=` and pandas' "
            "objects. Unlike NumPy's own, it also takes its inputs by name, and gives no warning for a NaN or an "
            "infinity. Whatever its inputs' dtypes, it computes in those."
        )
        return
    if calling.interface is None:
        yield (
            f"{call} takes arrays of any size. Axes in front of those that the kernel expects count points, and are "
            "broadcast. It changes no argument, and returns the kernel's results and then the arrays that it writes. "
            "`out=` takes arrays for them in that order."
        )
        return
    sentence = f"{call} is called as the original is, and returns and changes the same."
    if object_of(calling.interface.pattern.callee):
        sentence += " It takes the method's object first, so it can be assigned to the class."
    yield sentence
    if ufunc:
        inputs = ", ".join(ufunc.signature.parameters)
        yield f"`{names.function}.ufunc({inputs})` is the same arithmetic as a NumPy ufunc, which broadcasts."


def _listed(dtypes: Sequence[str]) -> str:
    return dtypes[0] if len(dtypes) == 1 else f"({', '.join(dtypes)})"


def _about_error(names: Names, notes: Notes, stored: StoredPoints) -> Iterator[str]:
    yield f"The study found this: {_text(notes.error)}. {_text(notes.evidence)}"
    score = stored.score
    yield (
        f"`{names.test_file}` has the exact values at {stored.points.count} stored point(s): {stored.ordinary_count} "
        "ordinary, and the rest among the worst and at the ends of the ranges. On the CPU that wrote the package, the "
        f"ordinary ones have a mean relative error of {score.relative:.2g}, and the worst of all has "
        f"{score.max_ulp:.3g} ULPs."
    )
    yield (
        "With that CPU and its C library, the test asks for the same bits. Everywhere, and for each instruction set "
        "that the CPU has, it asks for the larger of those figures and the study's, within a factor of 2 for a mean "
        "and of 4 at a single point, since C libraries round their functions differently."
    )


def _raising_calls(calling: Calling, module: PythonModule) -> Iterator[str]:
    interface = calling.interface
    is_ufunc = bool(module.ufunc and module.ufunc.is_the_function)
    if is_ufunc or interface is None or calling.converts:
        yield "An argument cannot be converted to the kernel's type, or lacks the axes that the kernel expects."
        if is_ufunc and interface and reads_dtypes(interface):
            yield "An array has another dtype than the explored one, since the original looks at dtypes."
    else:
        owner = object_of(interface.pattern.callee)
        for node in (*([owner] if owner else []), *interface.pattern.arguments):
            yield from _requirements(node, calling)
        if interface.is_pointwise:
            yield "The arrays do not all have one shape."
    if any(not param.made for param in calling.body.buffers):
        read_only = "is read-only, or " if interface else ""
        yield f"An array that is written {read_only}overlaps another argument."
    if interface and interface.needs_contiguous:
        yield f"One of these is not C-contiguous: {_text(', '.join(sorted(interface.needs_contiguous)))}."
    if interface and interface.python_may_raise:
        subject = (
            "A call on single finite numbers has a result that" if is_ufunc else "A number among the results"
        )
        yield f"{subject} is not finite, where Python may raise an exception."
    for name in module.imports:
        yield f"`{name}` cannot be imported."
    takes_out = is_ufunc or interface is None
    about_out = " An array that was given as `out=` may then have been written." if takes_out else ""
    yield (
        "The kernel stops: the original would raise an exception or take a branch that was not compiled, a size or an "
        f"integer is not one that the code was made for, or a loop does not end.{about_out}"
    )


def _requirements(node: Node, calling: Calling) -> Iterator[str]:
    """Yield a sentence for each way in which a value may differ from the example's."""
    place = (
        _text(path_text(node.path)) if all(isinstance(key, str | int) for key in node.path) else "An entry"
    )
    if isinstance(node, Variable):
        form = node.input.form
        wanted = "a float or an np.float64" if calling.swaps_floats and is_double(form) else form_text(form)
        if any(node.input.name in mix for mix in calling.series):
            wanted += ", or such a Series"
        yield f"{place} is not {wanted}."
    elif isinstance(node, Fixed):
        yield f"{place} is not {_value(node.value)}."
    elif isinstance(node, Structure):
        yield f"{place} is not of a class called {_text(node.kind.__name__)}, with the entries of the example's."
        for child in node.children.values():
            yield from _requirements(child, calling)


def _value(value: object) -> str:
    """Spell a value briefly. Only plain data is printed, since an object's text may hold an address or a path."""
    if isinstance(value, np.ndarray):
        return f"the explored array of the shape {value.shape}"
    if is_plain(value) and not isinstance(value, set | frozenset):
        return _text(reprlib.repr(value))
    name = getattr(value, "__qualname__", None)
    return _text(name if isinstance(name, str) else f"the explored {type(value).__name__}")


def _built_in(interface: Interface | None) -> str:
    """Return the section on the values from outside the call, if the kernel is known to have any."""
    if interface is None:
        return ""
    pattern = interface.pattern
    values = [(constant.name, constant.expected) for constant in interface.constants]
    values += [(node.input.name, pattern.examples[node.input.name]) for node in stored_inputs(pattern.callee)]
    items = sorted({_item(f"{_text(name)}: {_value(value)}") for name, value in values})
    if pattern.function is None:
        text = "Any global variable that the function reads is built in, with its value when it was explored."
    elif items:
        text = (
            "These values and functions were read from outside the call. A later change to one has no effect:"
        )
    else:
        return ""
    return "\n".join(["", "## Built in", "", text, *([""] if items else []), *items, ""])


def _declarations(library: Library) -> str:
    interface = CInterface(library.function, library.prefix)
    lines = []
    for is_batch in (False, True):
        parameters = [parameter.in_c() for parameter in interface.parameters(is_batch=is_batch)]
        lines.append(declaration(f"int {interface.function_name(is_batch=is_batch)}", parameters) + ";")
    return "\n".join(lines)
