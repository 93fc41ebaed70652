"""Whether any function of a module may write a global.

This is an escape analysis. It follows the global's address through the text, without parsing it, since the
rest of a module may hold anything. A use that is not known to be harmless counts as a write.
"""

import re
from typing import NamedTuple

from poseidon_lab.frontends.llvm.module import Definition, Line, Module
from poseidon_lab.frontends.llvm.syntax import NAME

_READING = ("load", "icmp")
# These give an address into the same global, as a pointer or as an integer.
_DERIVING = frozenset(
    "getelementptr bitcast addrspacecast phi select freeze".split()
    + "ptrtoint ptrtoaddr inttoptr add sub and or xor".split()
)
_READ_ONLY = re.compile(r"\b(readonly|readnone|byval)\b")
_PRINTING = re.compile(r"@(__)?f?(printf|puts)(_chk)?$")
_CALL = re.compile(
    rf"(?:(?:tail|musttail|notail) )?(?:call|invoke) [^@]*?(?P<callee>[@%]{NAME})\((?P<rest>.*)"
)
# No other file can call a static function, and each file has its own copy of an inline one.
_PRIVATE_LINKAGE = re.compile(r"\b(internal|private|linkonce_odr)\b")


class _Alias(NamedTuple):
    """A name that may hold the global's address within a function."""

    function: Definition
    name: str


class _Escapes(Exception):
    """A use of the address may write through it, or lets it go where the analysis cannot follow."""


def may_be_written(module: Module, symbol: str) -> bool:
    """Say whether any function of the module may write the global `symbol`.

    The answer is yes if another global's initializer holds its address, since the analysis cannot follow that.
    """
    initializers = [text for name, text in module.globals.items() if not name.startswith("@llvm.")]
    if any(_mentions(text, symbol) for text in initializers):
        return True
    pending = [_Alias(function, symbol) for function in module.functions.values() if symbol in function.body]
    visited = set(pending)
    while pending:
        alias = pending.pop()
        for line in _users(alias.function, alias.name):
            try:
                derived = _aliases_made_by(module, line, alias)
            except _Escapes:
                return True
            pending += [new for new in derived if new not in visited]
            visited.update(derived)
    return False


def _mentions(text: str, name: str) -> bool:
    """Say whether `text` contains the whole name `name`, and not just a longer name that starts with it."""
    # The substring test only saves the time of the regular expression.
    return name in text and name in re.findall(rf"[@%]{NAME}", text)


def _users(function: Definition, name: str) -> list[Line]:
    """Return the instructions that mention a local or a global name."""
    if name.startswith("%"):
        return function.users(name)
    return [line for line in function.lines() if _mentions(line.text, name)]


def _aliases_made_by(module: Module, line: Line, alias: _Alias) -> list[_Alias]:
    """Return the further names that hold the address once `line` has used `alias`.

    This raises `_Escapes` if the line may write through the address, or puts the address where it cannot be followed.
    """
    opcode = line.text.split()[0]
    if opcode in _READING or (opcode == "sub" and _subtracts_an_address(alias.function, line)):
        return []
    if opcode in _DERIVING:
        assert line.result
        return [_Alias(alias.function, line.result)]
    if opcode == "ret":
        return _call_results(module, alias.function)
    if call := _CALL.match(line.text):
        return _receiving_parameters(module, call["callee"], _list_items(call["rest"]), alias.name)
    raise _Escapes


def _subtracts_an_address(function: Definition, sub: Line) -> bool:
    """Say whether a sub's right operand is an address. The difference of two addresses is a plain number."""
    subtrahend = sub.text.partition(", ")[2].partition(", !")[0]
    if line := function.defining_line(subtrahend):
        subtrahend = line.text
    return subtrahend.startswith("ptrto")


def _call_results(module: Module, callee: Definition) -> list[_Alias]:
    """Return the names under which the callers of `callee` receive the address that it returns.

    This raises `_Escapes` if `callee` may have callers that cannot be found.
    """
    if not _PRIVATE_LINKAGE.search(callee.head):
        raise _Escapes
    aliases = []
    for caller in module.functions.values():
        for line in _users(caller, callee.symbol):
            call = _CALL.match(line.text)
            if not call or call["callee"] != callee.symbol:
                # The function's own address is taken, so its callers are unknown.
                raise _Escapes
            if line.result:
                aliases.append(_Alias(caller, line.result))
    return aliases


def _receiving_parameters(module: Module, callee: str, args: list[str], name: str) -> list[_Alias]:
    """Return the parameters of `callee` to which `args` pass the address in `name`.

    Where the callee's body is not in the module, this raises `_Escapes`, unless the callee only prints or an
    attribute promises that it only reads.
    """
    if _PRINTING.match(callee):
        return []
    definition = module.functions.get(callee)
    params = _list_items(definition.tail) if definition else []
    aliases = []
    for position, arg in enumerate(args):
        # With byval, the callee gets a copy of what the address points to.
        if not _mentions(arg, name) or "byval" in arg:
            continue
        if definition and position < len(params):
            param_name = params[position].split()[-1]
            aliases.append(_Alias(definition, param_name))
        elif not _READ_ONLY.search(arg) and not _is_declared_read_only(module, callee, position):
            raise _Escapes
    return aliases


def _is_declared_read_only(module: Module, callee: str, position: int) -> bool:
    declaration = re.search(rf"(?m)^declare [^@\n]*{re.escape(callee)}\((.*)", module.text)
    params = _list_items(declaration[1]) if declaration else []
    return position < len(params) and bool(_READ_ONLY.search(params[position]))


def _list_items(text: str) -> list[str]:
    """Split a list at its outermost commas, given the text that follows its opening parenthesis."""
    items = [""]
    depth = 0
    for character in text:
        if character in "([{<":
            depth += 1
        elif character in ")]}>":
            depth -= 1
        if depth < 0:
            break
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return items
