"""Generates C functions as people write them, each with a Python twin that mpmath can run."""

import random
from dataclasses import dataclass

# Each loses digits for a small positive operand, and is positive there.
FORMULAS = [
    "exp({0}) - 1",
    "log(1 + {0})",
    "sqrt(1 + {0}) - 1",
    "1 - cos({0})",
    "1 - 1 / (1 + {0})",
    "gap({0})",
    "HALF * {0} + {0} * {1}",
]
PRELUDE = """\
/* A generated file. "Quotes", { braces } and // markers in a comment mean nothing. */
#include <assert.h>
#include <math.h>
#define HALF 0.5
#define t1 "a macro with a temporary's name"

static double gap(double u) { return 1 - sqrt(1 - u / (4 + u)); }
"""
OTHER_CALLER = "double other(double u) { return gap(u); }\n"
COUNT = 5


@dataclass
class Generated:
    text: str
    python: str
    # These lines are comments and asserts, which a splice must keep.
    kept: list


def generated(seed):
    """Return `double f(double x, double y, int n, const double *a, double *out)`, for x, y and a in (0, 1)."""
    rng = random.Random(seed)
    c = ["assert(n >= 0);"] if rng.random() < 0.4 else []
    python = []
    variables = ["x", "y"]

    def formula(*first):
        operands = [*first, *rng.choices(variables, k=2)]
        return rng.choice(FORMULAS).format(*operands)

    for step in range(rng.randint(1, 3)):
        name = f"v{step}"
        c.append(f"/* step {step} */")
        kind = rng.choice(["declare", "declare", "branch", "sum", "again", "choose"])
        first, second = formula(), formula()
        if kind == "declare":
            c.append(f"const double {name} = {first};  // set once")
            python.append(f"{name} = {first}")
        elif kind == "branch":
            c += [
                f"double {name};",
                "if (x > y) {",
                f"\t{name} = {first};",
                "} else",
                f"\t{name} = {second};",
            ]
            python.append(f"{name} = ({first}) if x > y else ({second})")
        elif kind == "choose":
            c.append(f"double {name} = y < 0.001 ? {first} : {second};")
            python.append(f"{name} = ({first}) if y < 0.001 else ({second})")
        elif kind == "sum":
            term = formula("a[i]")
            c += [f"double {name} = 0;", "for (int i = 0; i < n; i++)", f"\t{name} += {term};"]
            python.append(f"{name} = sum({term} for i in range(n))")
        else:
            c += [f"double {name} = {first};", f"{name} = {name} * ({second});"]
            python.append(f"{name} = ({first}) * ({second})")
        variables.append(name)
    term = formula("a[i]")
    c += ["for (int i = 0; i < n; i++) {", "\t// each element", f"\tout[i] = y * ({term});", "}"]
    result = " * ".join(["x", *variables[2:]])
    c.append(f"return {result};")
    python.append(f"results = [{result}, *(y * ({term}) for i in range(n))]")

    step = rng.choice(["\t", "  ", "    "])
    restrict = rng.choice(["", "restrict "])
    head = f"double f(double x, double y, int n, const double *{restrict}a, double *{restrict}out)"
    body = [step + line.replace("\t", step) for line in c]
    text = "\n".join(
        [PRELUDE + OTHER_CALLER, "// The kernel.", head + rng.choice([" {", "\n{"]), *body, "}", ""]
    )
    kept = [line for line in body if line.strip().startswith(("/*", "//", "assert"))]
    return Generated(text.replace("\n", rng.choice(["\n", "\r\n"])), "\n".join(python), kept)
