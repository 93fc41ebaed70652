"""A library's C file. It describes the kernel to the runtime, includes the code, and defines the public functions."""

import itertools
from collections.abc import Iterator

from poseidon_lab.ir.extents import Extent
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.stops import Stops
from poseidon_lab.packages.library.interface import C_TYPES, Interface, declaration
from poseidon_lab.packages.library.linking import DIVIDED, INSTRUCTION_SETS, SCALAR, SIMD, InstructionSet
from poseidon_lab.packages.library.programs import Programs
from poseidon_lab.targets.points import MAX_STEPS, cause_of_stop

_FILE = """\
// The library that {prefix}.h declares. The files that it includes have the kernel for each instruction set.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "{prefix}.h"

#ifdef __cplusplus
#error "This file is C. Compile it with cc -O2 -c {prefix}.c, and link {prefix}.o into the C++ program."
#endif
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math would change the results and remove the guards. Add -fno-fast-math for this file."
#endif

// The kernel's arguments and results, its arrays' extents, and its sets of shared scalars are so many.
enum {{ LAB_ARGUMENTS = {arguments}, LAB_RESULTS = {results}, LAB_EXTENTS = {extents}, LAB_SETS = {sets} }};
// Compiled code returns the number of a point times this, plus the code of a stop.
enum {{ LAB_CODES = {codes}, LAB_CODE_NO_MEMORY = {no_memory} }};
enum {{ LAB_STATUS_NO_MEMORY = {prefix}_NO_MEMORY }};
// A call with fewer points is not worth handing to threads.
enum {{ LAB_LEAST_POINTS_FOR_THREADS = {least_points} }};

// This has a row for each argument, and then for each result.
static const struct lab_operand {{
    int element_bytes;
    int rank;
    int is_written;
    // For each set, this says whether its code takes the operand for a scalar that all points share.
    char is_shared[LAB_SETS];
}} lab_operands[] = {{
{operands}
}};

static const char *const lab_messages[] = {{
{messages}
}};
// These give the status for each code of a stop, in the kernel and in its version for threads.
static const int lab_statuses[] = {{{statuses}}};
static const int lab_divided_statuses[] = {{{divided_statuses}}};

#include "{prefix}_threads.inc"
#include "{prefix}_points.inc"

#define LAB_WORDS(words) {words}

#ifdef __x86_64__
{x86_code}
#endif
{plain_code}

static const struct lab_code *const lab_codes[] = {{
#ifdef __x86_64__
{x86_entries}
#endif
{plain_entry}
    0,
}};

{shape_test}

int {prefix}_strided(int64_t count, void *const *data, const int64_t *steps, const int64_t *extents) {{
    if (count < 0 || !lab_shapes_fit(count, data, steps, extents)) {{
        return {prefix}_WRONG_SHAPE;
    }}
    return lab_run(lab_code_in_use(lab_codes), count, data, steps, extents);
}}

{batch}

{call}

const char *{prefix}_message(int status) {{
    int count = (int)(sizeof lab_messages / sizeof *lab_messages);
    return status >= 0 && status < count ? lab_messages[status] : "the status is unknown";
}}

void {prefix}_set_threads(int threads) {{
    lab_set_thread_count(threads);
}}

int {prefix}_threads(void) {{
    return lab_thread_count();
}}

const char *{prefix}_instruction_set(void) {{
    return lab_code_in_use(lab_codes)->name;
}}

int {prefix}_use_instruction_set(const char *name) {{
    return lab_use_code(lab_codes, name);
}}
"""
_SHAPE_TEST = """\
// This tells whether each array that the kernel fills has the shape that the other arguments give it.
static int lab_shapes_fit(int64_t count, void *const *data, const int64_t *steps, const int64_t *extents) {{
    (void)count, (void)data, (void)steps;
    for (int axis = 0; axis < LAB_EXTENTS; axis++) {{
        if (extents[axis] < 0) return 0;
    }}
{tests}    return 1;
}}"""
# The statuses 0, NO_MEMORY and WRONG_SHAPE of the header have these messages.
_FIRST_MESSAGES = (
    "the kernel ran to its end",
    cause_of_stop(None, MAX_STEPS),
    "a count or an extent is negative, or an array does not have the shape that the kernel gives it",
)
_EXTENT_FUNCTIONS = {
    "+": "lab_sum",
    "*": "lab_product",
    "//": "lab_quotient",
    "min": "lab_min",
    "max": "lab_max",
}


def c_file(interface: Interface, programs: Programs, *, needs_zeros: bool) -> str:
    function = programs.function
    messages = list(_FIRST_MESSAGES)
    statuses = _statuses(programs.program.stops, messages)
    divided_statuses = _statuses(programs.divider.stops, messages) if programs.divider else "0"
    *x86_sets, plain = INSTRUCTION_SETS
    return _FILE.format(
        prefix=interface.prefix,
        arguments=len(function.params),
        results=len(function.results),
        extents=sum(param.rank for param in function.params),
        sets=len(programs.shared_sets),
        codes=2**Stops.CODE_BITS,
        no_memory=Stops.NO_MEMORY,
        least_points=max(2, programs.program.least_points_for_threads),
        operands="\n".join(_operand_rows(interface, programs)),
        messages="\n".join(f"    {_string_literal(message)}," for message in messages),
        statuses=statuses,
        divided_statuses=divided_statuses,
        words=", \\\n    ".join(_words(function)),
        x86_code="\n\n".join(_code(interface.prefix, programs, each) for each in x86_sets),
        plain_code=_code(interface.prefix, programs, plain),
        x86_entries="\n".join(f"    &{each.prefix}code," for each in x86_sets),
        plain_entry=f"    &{plain.prefix}code,",
        shape_test=_shape_test(function),
        batch=_entry(interface, is_batch=True, needs_zeros=needs_zeros),
        call=_entry(interface, is_batch=False, needs_zeros=needs_zeros),
    )


def _statuses(stops: Stops, messages: list[str]) -> str:
    """List the status for each code from 0 on. A status is a position in `messages`, which this extends."""
    statuses = [0]
    for code in range(1, len(stops.instrs) + 1):
        _, instr = stops.decode(code)
        message = _message(instr)
        if message not in messages:
            messages.append(message)
        statuses.append(messages.index(message))
    return ", ".join(map(str, statuses))


def _message(instr: Instr | None) -> str:
    cause = cause_of_stop(instr, MAX_STEPS)
    if instr and instr.location and instr.location.text:
        return f"{cause}, in `{instr.location.text.strip()}`"
    return cause


def _string_literal(text: str) -> str:
    """Spell text in C. A question mark is escaped too, since two of them may begin a trigraph."""
    characters = []
    for byte in text.encode("utf-8", "replace"):
        character = chr(byte)
        is_plain = " " <= character <= "~" and character not in '"\\?'
        characters.append(character if is_plain else f"\\{byte:03o}")
    return f'"{"".join(characters)}"'


def _operand_rows(interface: Interface, programs: Programs) -> Iterator[str]:
    for param in programs.function.params:
        shared = ", ".join(str(int(param.name in each)) for each in programs.shared_sets)
        name = interface.argument(param, is_batch=True).name
        yield f"    {{{param.type.dtype.itemsize}, {param.rank}, {int(param.written)}, {{{shared}}}}},  // {name}"
    for result in interface.results:
        yield f"    {{{result.type.dtype.itemsize}, 0, 1, {{0}}}},  // {result.name}"


def _words(function: Function) -> list[str]:
    """Spell the arguments of compiled code after its range of points, as `point_loop.run_parameters` lists them."""
    numbers = itertools.count()
    words = [f"INT64_C({MAX_STEPS})"]
    for param in function.params:
        fields = ["pointer", *["integer"] * (1 + param.rank)] if param.rank else ["pointer"]
        words.append(", ".join(f"words[{next(numbers)}].{field}" for field in fields))
    return [*words, *(f"words[{next(numbers)}].pointer" for _ in function.results)]


def _code(prefix: str, programs: Programs, instruction_set: InstructionSet) -> str:
    """Include the code for an instruction set, and define the record through which the runtime calls it."""
    start = instruction_set.prefix
    lines = [f'#include "{prefix}_{instruction_set.name}.inc"']

    def entry(callee: str, *further_arguments: str) -> str:
        arguments = ", ".join(["0", "count", "LAB_WORDS(words)", *further_arguments])
        lines.append(f"static int64_t {start}run_{callee}(int64_t count, const union lab_word *words) {{")
        lines.append(f"    return {start}{callee}({arguments});")
        lines.append("}")
        return f"{start}run_{callee}"

    numbers = range(len(programs.shared_sets))
    if programs.program.is_simd:
        batches = [entry(f"{SIMD}{number}", f"(char *)(void *){start}{SCALAR}{number}") for number in numbers]
        one_point = entry(f"{SCALAR}{numbers[-1]}")
    else:
        batches = [entry(f"{SCALAR}{number}") for number in numbers]
        one_point = batches[-1]
    divided = entry(DIVIDED) if programs.divider else "0"
    lines.append(f"static const struct lab_code {start}code = {{")
    lines.append(f'    "{instruction_set.name}", {instruction_set.vector_bits}, {one_point}, {divided},')
    lines.append(f"    {{{', '.join(batches)}}},")
    lines.append("};")
    return "\n".join(lines)


def _shape_test(function: Function) -> str:
    positions = {param.name: position for position, param in enumerate(function.params)}
    first_axes = dict(zip(positions, itertools.accumulate([0, *(param.rank for param in function.params)])))

    def value(extent: Extent) -> str:
        if isinstance(extent, int):
            return str(extent)
        if len(extent) == 3:
            op, left, right = extent
            return f"{_EXTENT_FUNCTIONS[op]}({value(left)}, {value(right)})"
        argument, axis = extent
        if axis is None:
            return f"lab_integer_at(data[{positions[argument]}], point * steps[{positions[argument]}])"
        return f"extents[{first_axes[argument] + axis}]"

    tests = []
    for param in function.params:
        for axis, extent in enumerate(param.made):
            tests.append(f"if ({value((param.name, axis))} != lab_max(0, {value(extent)})) return 0;")
    if tests:
        tests = ["for (int64_t point = 0; point < count; point++) {", *(f"    {test}" for test in tests), "}"]
    return _SHAPE_TEST.format(tests="".join(f"    {line}\n" for line in tests))


def _entry(interface: Interface, *, is_batch: bool, needs_zeros: bool) -> str:
    """Define the function for a batch of points, or for one.

    Its parameters are numbered, since the user's names may be those of the system's macros.
    """
    parameters = interface.parameters(is_batch=is_batch)
    names = {parameter.name: f"given{position}" for position, parameter in enumerate(parameters)}
    count = names["count"] if is_batch else "1"
    data = []
    steps = []
    extents = []
    clearing = []
    for position, param in enumerate(interface.function.params):
        argument = interface.argument(param, is_batch=is_batch)
        own_extents = [names[extent.name] for extent in interface.extents(param)]
        data.append(f"(void *){'' if argument.is_pointer else '&'}{names[argument.name]}")
        steps.append(" * ".join([f"(int64_t)sizeof({C_TYPES[param.type]})", *own_extents]))
        extents += own_extents
        if param.made and needs_zeros:
            clearing.append(f"    lab_clear(data[{position}], {count} * steps[{position}]);")
    for result in interface.results:
        data.append(names[result.name])
        steps.append(f"sizeof({C_TYPES[result.type]})")
    if clearing:
        refusal = f"return {interface.prefix}_WRONG_SHAPE;"
        clearing.insert(0, f"    if (!lab_shapes_fit({count}, data, steps, extents)) {refusal}")
    declared = [parameter.in_c(names[parameter.name]) for parameter in parameters]
    lines = [
        declaration(f"int {interface.function_name(is_batch=is_batch)}", declared) + " {",
        f"    void *data[] = {{{', '.join(data) or '0'}}};",
        f"    int64_t steps[] = {{{', '.join(steps) or '0'}}};",
        f"    int64_t extents[] = {{{', '.join(extents) or '0'}}};",
        *clearing,
        f"    return {interface.prefix}_strided({count}, data, steps, extents);",
        "}",
    ]
    return "\n".join(lines)
