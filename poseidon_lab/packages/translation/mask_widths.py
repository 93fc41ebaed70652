"""Chooses, for each vector of truth values, the width of the lanes that its registers are for.

A comparison gives a mask for lanes as wide as its operands, and a select needs one for lanes as wide as its own.
Going from one width to another costs instructions, so every other mask takes the width of its neighbours.
"""

from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.packages.translation.reading import Function, Instruction, is_mask

DEFAULT_WIDTH = 64
_WIDTHS = (8, 16, 32, 64)
_OPCODES_OF_MASKS = (
    "phi",
    "and",
    "or",
    "xor",
    "select",
    "freeze",
    "shufflevector",
    "insertelement",
    "bitcast",
)


def mask_widths(function: Function) -> dict[str, int]:
    """Return the widths by the masks' names. A mask that is left out has the default width."""
    widths: dict[str, int] = {}
    open_masks = []
    for instruction in function.instructions():
        if instruction.opcode in ("icmp", "fcmp", "trunc") and (width := _width(instruction.operands[0])):
            widths[instruction.result] = width
        elif instruction.opcode in _OPCODES_OF_MASKS and is_mask(instruction.statement.type):
            open_masks.append(instruction)
    while _follow_operands(open_masks, widths) or _follow_users(open_masks, widths, function):
        pass
    return widths


def _width(operand: TypedValue) -> int | None:
    """Return the width of the lanes of a vector that is no mask."""
    if operand.type.name != "vector" or is_mask(operand.type):
        return None
    bits = operand.type.element.bits or 8 * operand.type.element.size
    return bits if bits in _WIDTHS else None


def _follow_operands(masks: list[Instruction], widths: dict[str, int], /) -> bool:
    """Give each mask the least width among its operands, which needs the fewest registers. Tell if any changed."""
    has_changed = False
    for mask in masks:
        names = [operand.value for operand in mask.operands if is_mask(operand.type)]
        known = [widths[name] for name in names if isinstance(name, str) and name in widths]
        if known and min(known) < widths.get(mask.result, 2 * DEFAULT_WIDTH):
            widths[mask.result] = min(known)
            has_changed = True
    return has_changed


def _follow_users(masks: list[Instruction], widths: dict[str, int], function: Function) -> bool:
    """Give each mask that has no width yet the greatest that a user of it has. Tell if any changed."""
    has_changed = False
    for mask in reversed(masks):
        if mask.result in widths:
            continue
        wanted = []
        for user in function.users.get(mask.result, []):
            wanted.append(widths.get(user.result))
            wanted += [_width(operand) for operand in user.operands if user.opcode in ("select", "call")]
        if any(wanted):
            widths[mask.result] = max(filter(None, wanted))
            has_changed = True
    return has_changed
