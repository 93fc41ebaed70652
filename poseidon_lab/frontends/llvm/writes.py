"""Whether any function of a module may write a global.

It follows the global's address through the text, since the rest of a module may hold anything. A use
that is not known to be harmless counts as a write.
"""

import re

from poseidon_lab.frontends.llvm.module import NAME, Definition, Line, Module

_READING = ("load", "icmp")
# These give an address into the same global, as a pointer or as an integer.
_DERIVING = ("getelementptr", "bitcast", "addrspacecast", "phi", "select", "freeze", "ptrtoint", "inttoptr")
_DERIVING_INTEGERS = ("ptrtoaddr", "add", "sub", "and", "or", "xor")
_READ_ONLY = re.compile(r"\b(readonly|readnone|byval)\b")
_PRINTING = re.compile(r"@(__)?f?(printf|puts)(_chk)?$")
_CALL = re.compile(rf"(?:(?:tail|musttail|notail) )?(?:call|invoke) [^@]*?([@%]{NAME})\((.*)")

# A function, and the name that holds the address in it.
_Holder = tuple[Definition, str]


def may_be_written(module: Module, name: str) -> bool:
    others = (text for own, text in module.globals.items() if not own.startswith("@llvm."))
    if any(_mentions(text, name) for text in others):
        return True
    pending = [(function, name) for function in module.functions.values() if name in function.body]
    seen = set(pending)
    while pending:
        function, held = pending.pop()
        for line in _users(function, held):
            holders = _passed_on(module, function, line, held)
            if holders is None:
                return True
            pending += [holder for holder in holders if holder not in seen]
            seen.update(holders)
    return False


def _mentions(text: str, name: str) -> bool:
    return name in text and name in re.findall(rf"[@%]{NAME}", text)


def _users(function: Definition, name: str) -> list[Line]:
    if name.startswith("%"):
        return function.users.get(name, [])
    return [line for block in function.blocks.values() for line in block if _mentions(line.text, name)]


def _passed_on(module: Module, function: Definition, line: Line, held: str) -> list[_Holder] | None:
    """What holds the address after this use of it. None if the use may write, or lets the address escape."""
    opcode = line.text.split()[0]
    if opcode in _READING or (opcode == "sub" and _subtracts_an_address(function, line)):
        return []
    if opcode in _DERIVING or opcode in _DERIVING_INTEGERS:
        return [(function, line.result or "")]
    if opcode == "ret":
        return _call_results(module, function)
    if call := _CALL.match(line.text):
        return _parameters(module, call[1], _listed(call[2]), held)
    return None


def _subtracts_an_address(function: Definition, line: Line) -> bool:
    """The difference of two addresses is a plain number."""
    subtrahend = line.text.partition(", ")[2].split(", !")[0]
    if subtrahend in function.lines:
        subtrahend = function.lines[subtrahend].text
    return subtrahend.startswith("ptrto")


def _call_results(module: Module, callee: Definition) -> list[_Holder] | None:
    """Where a returned address arrives. Another file may call any function but a static or inline one."""
    if not re.search(r"\b(internal|private|linkonce_odr)\b", callee.head):
        return None
    holders = []
    for caller in module.functions.values():
        for line in _users(caller, callee.symbol):
            call = _CALL.match(line.text)
            if not call or call[1] != callee.symbol:
                return None
            holders.append((caller, line.result or "%"))
    return holders


def _parameters(module: Module, callee: str, args: list[str], held: str) -> list[_Holder] | None:
    if _PRINTING.match(callee):
        return []
    declaration = re.search(rf"(?m)^declare [^@\n]*{re.escape(callee)}\((.*)", module.text)
    declared = _listed(declaration[1]) if declaration else []
    definition = module.functions.get(callee)
    holders = []
    for position, arg in enumerate(args):
        if not _mentions(arg, held) or "byval" in arg:
            continue
        if definition and position < len(params := _listed(definition.tail)):
            holders.append((definition, params[position].split()[-1]))
        elif not any(_READ_ONLY.search(text) for text in (arg, *declared[position : position + 1])):
            return None
    return holders


def _listed(text: str) -> list[str]:
    """The items of a list, given the text that follows its opening parenthesis."""
    items, depth = [""], 0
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
