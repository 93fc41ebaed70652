"""How functions take and return values, and calls of them. A value of several registers is passed one by one."""

from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.packages.translation.frame import Frame, leaf_types, register_for
from poseidon_lab.packages.translation.lanes import regrouped
from poseidon_lab.packages.translation.libm import library_function
from poseidon_lab.packages.translation.prelude import Prelude, call
from poseidon_lab.packages.translation.reading import Instruction, lane_count
from poseidon_lab.packages.translation.registers import UNSIGNED, Register, Value
from poseidon_lab.packages.translation.symbols import Symbols


def layout(prelude: Prelude, type_: LLVMType) -> list[tuple[Register, int]]:
    """Return the type and the number of the registers in which each scalar or vector of a type is passed."""
    registers = [(register_for(prelude, leaf), lane_count(leaf)) for leaf in leaf_types(type_)]
    return [(register, count // register.lanes) for register, count in registers]


def passed_type(prelude: Prelude, register: Register) -> str:
    """Return the C type of a parameter or a result. A plain integer is signed there, as its callers in C expect."""
    if register.kind == UNSIGNED and not register.is_vector and register.bits in (32, 64):
        return f"int{register.bits}_t"
    return prelude.type(register)


def passed_types(prelude: Prelude, type_: LLVMType) -> list[str]:
    return [
        passed_type(prelude, register) for register, count in layout(prelude, type_) for _ in range(count)
    ]


def result_type(symbols: Symbols, type_: LLVMType) -> str:
    """Return the C type that a function returns, which is a struct if the result has several registers."""
    members = tuple(passed_types(symbols.prelude, type_))
    if len(members) < 2:
        return members[0] if members else "void"
    if members not in symbols.result_structs:
        symbols.result_structs[members] = f"struct {symbols.names.fresh('results')}"
    return symbols.result_structs[members]


def passed(frame: Frame, operand: TypedValue) -> list[str]:
    """Return the expressions for the registers in which an operand is passed or returned."""
    pairs = zip(frame.leaves(operand), layout(frame.prelude, operand.type), strict=True)
    return [
        part for value, (register, _) in pairs for part in regrouped(frame.prelude, value, register).parts
    ]


def received(prelude: Prelude, type_: LLVMType, expressions: list[str]) -> list[Value]:
    """Return the value that has been passed or returned in these registers."""
    values = []
    remaining = iter(expressions)
    for register, count in layout(prelude, type_):
        is_signed = passed_type(prelude, register) != prelude.type(register)
        cast = f"({register})" if is_signed else ""
        values.append(Value(register, tuple(cast + next(remaining) for _ in range(count))))
    return values


def translate_call(frame: Frame, instruction: Instruction) -> list[Value]:
    """Write a call of a function that is no intrinsic, and return its result."""
    statement = instruction.statement
    symbols = frame.symbols
    prelude = frame.prelude
    operands = statement.operands if statement.callee else statement.operands[1:]
    if any("byval" in operand.attributes for operand in operands):
        raise Unsupported("an argument that is copied to the stack is not supported")
    result = result_type(symbols, statement.type)
    parameters = [type_ for operand in operands for type_ in passed_types(prelude, operand.type)]
    arguments = [part for operand in operands for part in passed(frame, operand)]
    if not statement.callee:
        function = f"(({result} (*)({', '.join(parameters) or 'void'})){frame.text(statement.operands[0])})"
    elif statement.callee in symbols.module.functions:
        function = symbols.name(statement.callee)
    elif symbols.is_declared_elsewhere(statement.callee):
        # Its declaration may have pointers of any type.
        arguments = [
            f"(void *){each}" if type_ == "char *" else each for each, type_ in zip(arguments, parameters)
        ]
        function = symbols.name(statement.callee)
        if result == "char *":
            function = f"(char *){function}"
    else:
        function = library_function(prelude, symbols.name(statement.callee), result, parameters)
    expression = call(function, *arguments)
    if instruction.result not in frame.function.users:
        frame.write(f"{expression.removeprefix('(char *)')};")
        return []
    if not result.startswith("struct "):
        (value,) = received(prelude, statement.type, [expression])
        return [frame.stored(instruction.result, value, has_effect=True)]
    variable = frame.fresh(instruction.result)
    frame.write(f"{result} {variable} = {expression};")
    members = [f"{variable}.m{index}" for index in range(len(passed_types(prelude, statement.type)))]
    return received(prelude, statement.type, members)
