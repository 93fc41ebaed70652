"""The names by which a user may call a function or a global of C++, read from its mangled symbol."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demangle import Node

# This starts every symbol that is mangled by the Itanium C++ ABI, as clang does except for MSVC.
_MANGLED_PREFIX = "_Z"
# Of a symbol that cannot be read whole, so much is searched for a name. The time is quadratic in this length,
# and Poseidon cuts the symbols in its file names shorter than this.
_MAX_SEARCHED_LENGTH = 200
# The name of a destructor, or of any operator but this one, is of no use as a kernel's name.
_USABLE_NAME = re.compile(r"[\w$]+|operator\(\)")
_ABI_TAGS = re.compile(r"\[abi:.*")
# An anonymous namespace goes by the identifier that it has in symbols.
_ANONYMOUS_NAMESPACE = "_GLOBAL__N_1"


def plain_names(symbol: str) -> list[str]:
    """Return the unqualified name, the qualified name, and the symbol itself, each only once.

    The names have no template arguments and no leading `std::`. A constructor, a destructor or an operator
    other than `operator()` goes by the name of its class. What is local to a function has only its symbol.
    """
    symbol = symbol.strip('@"')
    path = _path(symbol)
    if not path:
        return [symbol]
    return list(dict.fromkeys([path[-1], "::".join(path), symbol]))


def scope_names(symbol: str) -> set[str]:
    """Return the unqualified and the qualified name of each class and namespace that encloses a symbol."""
    scopes = _path(symbol.strip('@"'))[:-1]
    qualified = ["::".join(scopes[: depth + 1]) for depth in range(len(scopes))]
    return {*scopes, *qualified}


def _path(symbol: str) -> list[str]:
    """Return the enclosing namespaces and classes of a mangled symbol, and then its own name.

    A leading `std` is dropped. The path ends before a constructor, a destructor or an operator other than
    `operator()`, and is empty for a symbol that is not mangled.
    """
    tree = _demangled(symbol)
    if tree is None:
        return []
    path: list[str] = []
    for name in _components(tree):
        # A constructor repeats the name of its class, but the symbol spells that name only once.
        is_constructor = path[-1:] == [name] and symbol.count(f"{len(name)}{name}") < 2
        if is_constructor or not _USABLE_NAME.fullmatch(name):
            break
        path.append(name)
    return path[1:] if path[:1] == ["std"] else path


def _demangled(symbol: str) -> "Node | None":
    """Return the syntax tree of a symbol, or of as much of it as can be read. Return None if it is not mangled."""
    if not symbol.startswith(_MANGLED_PREFIX):
        return None
    import demangle

    for attempt in _repairs(symbol):
        try:
            return demangle.parse(attempt, language="itanium")
        except demangle.DemanglingError:
            continue
    return None


def _repairs(symbol: str) -> Iterator[str]:
    """Yield the symbol, and then ever shorter prefixes of it, in case it was cut off or has a foreign suffix."""
    yield symbol
    for length in range(min(len(symbol), _MAX_SEARCHED_LENGTH), len(_MANGLED_PREFIX), -1):
        yield symbol[:length]
        # An E closes a qualified name.
        yield symbol[:length] + "E"


def _components(tree: "Node") -> list[str]:
    """Return the parts of the qualified name that a tree declares, without template arguments or ABI tags."""
    from demangle.core import ast

    match tree:
        case ast.Decorated():
            return _components(tree.inner)
        case ast.Function() if tree.name:
            return _components(tree.name)
        case ast.Template():
            return _components(tree.base)
        case ast.Qualified() if not isinstance(tree.parts[0], ast.Function):
            return [component for part in tree.parts for component in _components(part)]
        case ast.Name(text="(anonymous namespace)"):
            return [_ANONYMOUS_NAMESPACE]
        case ast.Name() | ast.Raw():
            return [_ABI_TAGS.sub("", tree.text)]
    # It is local to a function, or something that the compiler made, such as a vtable.
    return []
