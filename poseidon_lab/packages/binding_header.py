"""Writes kernel.h, which tells the binding all that depends on the kernel."""

import numpy as np

from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.library import Library
from poseidon_lab.packages.names import Names
from poseidon_lab.packages.python.ufuncs import Ufunc


def binding_header(names: Names, calling: Calling, library: Library, ufunc: Ufunc | None) -> str:
    """Return the text of kernel.h."""
    function = library.function
    operands = [
        f"{{{_type(param.type.dtype.name)}, {param.rank}, {param.written and not param.made:d}, {param.written:d}}}"
        for param in function.params
    ]
    operands += [f"{{{_type(type_.dtype.name)}, 0, 0, 0}}" for type_ in function.results]
    macros = {
        "KERNEL(name)": f"{library.prefix}_##name",
        "MODULE_NAME": _c_string(names.module),
        "FUNCTION_NAME": _c_string(names.function),
        "PARAM_COUNT": str(len(function.params)),
        "RESULT_COUNT": str(len(function.results)),
        "EXTENT_COUNT": str(sum(param.rank for param in function.params)),
        "OPERANDS": ", ".join(operands) or "0",
        # A caller of `jit()` keeps its arrays, since the kernel writes copies of them.
        "MAY_STOP_AFTER_A_WRITE": f"{library.may_stop_after_a_write and calling.interface is not None:d}",
    }
    if ufunc:
        macros |= _ufunc_macros(ufunc)
        macros["PYTHON_MAY_RAISE"] = f"{bool(calling.interface and calling.interface.python_may_raise):d}"
    definitions = [f"#define {name} {text}" for name, text in macros.items()]
    include = f'#include "../c/{library.prefix}.h"'
    return "\n".join(["/* What binding.c must know of the kernel. */", "", include, "", *definitions, ""])


def _ufunc_macros(ufunc: Ufunc) -> dict[str, str]:
    places = []
    for place in ufunc.places:
        part = np.empty(0, ufunc.dtypes[place.argument]).real.dtype
        offset = part.itemsize if place.is_imaginary else 0
        places.append(f"{{{place.argument}, {offset}, {_type(part.name)}}}")
    return {
        "UFUNC_INPUT_COUNT": str(ufunc.input_count),
        "UFUNC_OUTPUT_COUNT": str(len(ufunc.dtypes) - ufunc.input_count),
        "UFUNC_TYPES": ", ".join(map(_type, ufunc.dtypes)),
        "UFUNC_ITEM_SIZES": ", ".join(str(np.dtype(dtype).itemsize) for dtype in ufunc.dtypes),
        "UFUNC_PLACES": ", ".join(places),
    }


def _type(dtype: str) -> str:
    return f"NPY_{dtype.upper()}"


def _c_string(identifier: str) -> str:
    """Return an identifier as a C string, in UTF-8 whatever the compiler takes its files for."""
    return '"' + "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in identifier.encode()) + '"'
