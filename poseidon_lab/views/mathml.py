"""Expressions as MathML, which browsers typeset without a script."""

import html
from collections import Counter

from poseidon_lab.ir.display import number_text
from poseidon_lab.ir.expr import Expr, size, walk
from poseidon_lab.ir.types import F64, round_to

_CASES, _LOGIC, _SUM, _PRODUCT, _POWER, _ATOM = range(6)
_RELATIONS = {"lt": "&lt;", "le": "&le;", "gt": "&gt;", "ge": "&ge;", "eq": "=", "ne": "&ne;"}
_RELATIONS |= {"and": "&and;", "or": "&or;"}
_CONSTANTS = {"PI": "&pi;", "E": "e", "INFINITY": "&infin;", "NAN": "NaN"}
_FENCES = {"fabs": "||", "floor": "\u230a\u230b", "ceil": "\u2308\u2309"}
# A shared term with more operations gets a name.
_REPEATABLE = 3


def _fenced(body: str, fences: str = "()") -> str:
    return f"<mrow><mo>{fences[0]}</mo>{body}<mo>{fences[1]}</mo></mrow>"


def _number(node: Expr) -> tuple[str, int]:
    type_ = node.type or F64
    digits, _, exponent = number_text(abs(round_to(node.value, type_)), type_).partition("e")
    body = f"<mn>{digits}</mn>"
    if exponent:
        body = (
            f"{body}<mo>&times;</mo>" * (digits != "1") + f"<msup><mn>10</mn><mn>{int(exponent)}</mn></msup>"
        )
    return (f"<mo>&minus;</mo>{body}", _SUM) if node.value < 0 else (body, _PRODUCT if exponent else _ATOM)


def to_mathml(expr: Expr) -> str:
    nodes, lines = walk(expr), list[str]()
    uses = Counter(arg for node in nodes for arg in node.args)
    done: dict[Expr, tuple[str, int]] = {}

    def part(node: Expr, binding: int = _CASES) -> str:
        body, own = done[node]
        return f"<mrow>{body}</mrow>" if own >= binding else _fenced(body)

    def typeset(node: Expr) -> tuple[str, int]:
        match node.op, node.args:
            case "num", _:
                return _number(node)
            case op, ():
                return f"<mi>{html.escape(node.value) if op == 'var' else _CONSTANTS[op]}</mi>", _ATOM
            case "cast", (a,):
                return done[a]
            case "neg", (a,):
                return f"<mo>&minus;</mo>{part(a, _PRODUCT)}", _SUM
            case "add" | "sub" as op, (a, b):
                return f"{part(a, _SUM)}<mo>{'+' if op == 'add' else '&minus;'}</mo>{part(b, _PRODUCT)}", _SUM
            case "mul", (a, b):
                return f"{part(a, _PRODUCT)}<mo>&middot;</mo>{part(b, _POWER)}", _PRODUCT
            case "div", (a, b):
                return f"<mfrac>{part(a)}{part(b)}</mfrac>", _POWER
            case "sqrt", (a,):
                return f"<msqrt>{part(a)}</msqrt>", _POWER
            case "pow", (a, b):
                return f"<msup>{part(a, _ATOM)}{part(b)}</msup>", _POWER
            case op, (a,) if op in _FENCES:
                return _fenced(part(a), _FENCES[op]), _ATOM
            case op, (a, b) if op in _RELATIONS:
                return f"{part(a, _LOGIC)}<mo>{_RELATIONS[op]}</mo>{part(b, _LOGIC)}", _LOGIC
            case "if", (test, yes, no):
                arms = (
                    (part(yes), f"<mtext>if&nbsp;</mtext>{part(test)}"),
                    (part(no), "<mtext>otherwise</mtext>"),
                )
                rows = "".join(f"<mtr><mtd>{value}</mtd><mtd>{when}</mtd></mtr>" for value, when in arms)
                return f"<mo>{{</mo><mtable>{rows}</mtable>", _CASES
        return f"<mi>{node.op}</mi>{_fenced('<mo>,</mo>'.join(map(part, node.args)))}", _ATOM

    for node in nodes:
        done[node] = typeset(node)
        if uses[node] > 1 and size(node) > _REPEATABLE:
            name = f"<msub><mi>&tau;</mi><mn>{len(lines) + 1}</mn></msub>"
            lines.append(f"{name}<mo>=</mo>{part(node)}")
            done[node] = name, _ATOM
    return "<br>".join(f"<math>{line}</math>" for line in [part(expr), *lines])
