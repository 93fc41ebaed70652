"""The instructions that move lanes: shufflevector, insertelement and extractelement."""

from collections.abc import Sequence

from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue
from poseidon_lab.packages.translation import lanes, masks
from poseidon_lab.packages.translation.frame import Frame
from poseidon_lab.packages.translation.prelude import Prelude, bare, call
from poseidon_lab.packages.translation.registers import (
    ADDRESS,
    MASK,
    SIGNED,
    UNSIGNED,
    Register,
    Value,
    literal,
    widest_register,
)


def extract_element(frame: Frame, statement: Statement) -> Value:
    vector, index = statement.operands
    prelude = frame.prelude
    value = frame.value(vector)
    register = value.register
    if not isinstance(index.value, str):
        return Value(register.scalar, (lanes.scalars_of(prelude, value)[(index.value or 0) % value.count],))
    # An index beyond the last lane gives poison, and must not read beyond the vector.
    position = f"{frame.text(index)} % {value.count}"
    if register.kind == MASK:
        return Value(register.scalar, (f"({masks.as_integer(prelude, value)} >> {position} & 1)",))
    array = f"(({prelude.type(register)}[]){{{', '.join(map(bare, value.parts))}}})"
    if register.is_vector:
        array = f"(({prelude.memory_type(register.scalar)} *){array})"
    return Value(register.scalar, (f"{array}[{position}]",))


def insert_element(frame: Frame, statement: Statement, register: Register) -> Value:
    vector, element, index = statement.operands
    prelude = frame.prelude
    value = frame.value(vector, register)
    scalar = frame.text(element)
    scalars = list(lanes.scalars_of(prelude, value))
    if isinstance(index.value, str):
        chosen = [f"({frame.text(index)} == {at} ? {scalar} : {old})" for at, old in enumerate(scalars)]
        return Value(register.scalar, tuple(chosen))
    position = (index.value or 0) % value.count
    scalars[position] = scalar
    if value.scalars or not register.is_vector:
        return lanes.from_scalars(prelude, register, scalars)
    part, lane = divmod(position, register.lanes)
    parts = list(value.parts)
    if register.kind == MASK and prelude.has_bit_masks:
        type_ = prelude.type(register)
        parts[part] = f"({type_})(({parts[part]} & ~{1 << lane:#x}ull) | ({type_}){scalar} << {lane})"
    else:
        plain = register.with_kind(UNSIGNED) if register.kind in (MASK, ADDRESS) else register
        parameters = {"a": plain, "i": Register(SIGNED, 32), "b": plain.scalar}
        name = prelude.helper(f"with_lane_{plain}", plain, parameters, ["a[i] = b;", "return a;"])
        parts[part] = call(name, parts[part], str(lane), lanes.stored_lane(register, scalar))
    return Value(register, tuple(parts))


def shuffle_vector(frame: Frame, statement: Statement, name: str) -> Value:
    first, second, selector = statement.operands
    prelude = frame.prelude
    indices = _indices(selector)
    source = frame.register(first.type, name)
    values = [frame.value(operand, source) for operand in (first, second)]
    target = source.with_lanes(1)
    if source.bits == source.stored_bits or source.kind == MASK:
        lane = Register(MASK, frame.mask_width(name)) if first.type.element.is_truth_value else source
        target = widest_register(lane, len(indices), prelude.vector_bits)
    used = {index for index in indices if index is not None}
    are_known = all(values[index // first.type.count].scalars for index in used)
    if are_known or len(used) == 1 or not target.is_vector or not source.is_vector:
        scalars = [scalar for value in values for scalar in lanes.scalars_of(prelude, value)]
        filler = scalars[min(used)] if used else literal(target.scalar, 0)
        chosen = [filler if index is None else scalars[index] for index in indices]
        return lanes.from_scalars(prelude, target, chosen)
    if source.kind == MASK and prelude.has_bit_masks:
        integers = source.with_kind(UNSIGNED)
        parts = [masks.as_lanes(prelude, source, part) for value in values for part in value.parts]
        wide = target.with_kind(UNSIGNED)
        moved = _shuffled(prelude, Value(integers, tuple(parts)), indices, wide)
        zero = lanes.splat(prelude, wide, "0")
        return Value(target, tuple(masks.compared(prelude, "slt", wide, part, zero) for part in moved.parts))
    return _shuffled(prelude, Value(source, values[0].parts + values[1].parts), indices, target)


def _indices(selector: TypedValue) -> list[int | None]:
    """Return the lane that each lane of the result comes from, or None where it is poison."""
    if selector.value is None:
        return [0] * selector.type.count
    return [lane.value for lane in selector.value]


def _shuffled(prelude: Prelude, both: Value, indices: Sequence[int | None], target: Register) -> Value:
    """Choose lanes from a value that has those of both operands."""
    if target.lanes > both.register.lanes:
        # The operands are padded to a whole number of the result's registers.
        missing = -len(both.parts) % (target.lanes // both.register.lanes)
        both = Value(both.register, both.parts + both.parts[-1:] * missing)
    sources = lanes.regrouped(prelude, both, target).parts
    starts = range(0, len(indices), target.lanes)
    parts = [_gathered(prelude, target, sources, indices[start : start + target.lanes]) for start in starts]
    return Value(target, tuple(parts))


def _gathered(
    prelude: Prelude, register: Register, sources: Sequence[str], indices: Sequence[int | None]
) -> str:
    """Return one register of a shuffle's result. Each step merges in the lanes from one more of the sources."""
    width = register.lanes
    needed = list(dict.fromkeys(index // width for index in indices if index is not None))
    if not needed:
        return sources[0]
    first, *others = needed
    result = sources[first]
    places = [
        at if index is None or index // width != first else index % width for at, index in enumerate(indices)
    ]
    if not others and places != list(range(width)):
        return lanes.shuffled(prelude, register, result, result, places)
    for other in others:
        for at, index in enumerate(indices):
            if index is not None and index // width == other:
                places[at] = width + index % width
        result = lanes.shuffled(prelude, register, result, sources[other], places)
        places = list(range(width))
    return result
