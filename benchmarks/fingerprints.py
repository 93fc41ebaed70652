"""Fingerprints of what the lab finds, to show that a change to its code changed no result.

    python benchmarks/fingerprints.py before.json                    on the old code
    python benchmarks/fingerprints.py after.json --against before.json

Each case is explored with a fixed cost model and an empty search cache. Its fingerprint covers the tables of the
study, and for each choice on the frontier the bits of the compiled results and the printed source. Only the
public API is used, so the script runs on any release.
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import poseidon_lab as lab

DATA = Path(__file__).parent.parent / "data"
COST_MODEL = DATA / "cm_znver5.csv"
POINTS = 256
LANGUAGES = ("c", "cuda", "python", "fpcore", "llvm")


def matrix_product(a, b):
    return a @ b


def cases() -> Iterator[tuple[str, Callable[[], tuple[Any, Any]], dict[str, Any]]]:
    """Each has a name, a function that gives the kernel and its inputs, and the options of `explore`."""
    for name in lab.gallery.names():
        yield name, lambda name=name: lab.gallery.example(name), {}
    for name in ("quadratic_root", "quaternion_derivative"):
        yield f"{name}/poseidon", lambda name=name: lab.gallery.example(name), {"model": "poseidon"}
    narrow = {"storage": "binary32", "formats": ["FP16", "DoubleDouble"]}
    yield "softplus/formats", lambda: lab.gallery.example("softplus"), narrow

    root = {"b": lab.log_uniform(10, 1e10), "k": (1e-3, 10)}
    yield "root.py", lambda: (lab.load(DATA / "root.py"), root), {}
    wide = dict.fromkeys("xy", lab.log_uniform(1e-200, 1e200))
    yield "examples.fpcore", lambda: (lab.load(DATA / "examples.fpcore", "unit vector"), wide), {}
    quaternion = {"w": lab.uniform(-1, 1, shape=3), "jacobian": lab.output(12)}
    yield "quaternion.c", lambda: (lab.load(DATA / "quaternion.c"), quaternion), {}
    upstream = {"model": "poseidon"}
    yield "quaternion.c/poseidon", lambda: (lab.load(DATA / "quaternion.c"), quaternion), upstream
    corners = dict.fromkeys("xyz", lab.uniform(0, 1, shape=8))
    yield "hexahedron.c", lambda: (lab.load(DATA / "hexahedron.c"), corners), {}
    symmetric = {"m": lab.uniform(-1, 1, shape=6)}
    yield "eigen3.cpp", lambda: (lab.load(DATA / "eigen3.cpp"), symmetric), {}
    bodies = {"bodies": lab.uniform(0, 1, shape=16), "out": lab.output(12), "n": 4, "softening": 0.01}
    yield "nbody.cu", lambda: (lab.load(DATA / "nbody.cu"), bodies), {"launch": (1, 4)}

    flat = {"a": lab.uniform(-1, 1, shape=1024), "b": lab.uniform(-1, 1, shape=1024)}
    flat |= {"c": lab.output(1024), "n": 32}
    on_gpu = {"launch": ((2, 2), (16, 16)), "target": "cuda", "cost_model": product_prices()}
    yield "matmul.cu", lambda: (lab.load(DATA / "matmul.cu"), flat), on_gpu
    yield "matmul.cu/poseidon", lambda: (lab.load(DATA / "matmul.cu"), flat), on_gpu | upstream
    matrices = dict.fromkeys("ab", lab.uniform(-1, 1, shape=(48, 48)))
    yield "a @ b", lambda: (matrix_product, matrices), {"cost_model": product_prices()}


def product_prices() -> lab.CostModel:
    """The fixed model, with made-up prices that make each family of matrix product worth offering."""
    prices = {
        ("blas_dispatch_rel", "f64_f64"): 0.1,
        ("blas_dispatch_rel", "f32_f32"): 0.05,
        ("wmma_mma_m16n16k16", "f16_f32"): 1.0,
        ("wmma_mma_m16n16k16", "s8_s32"): 1.0,
        ("wmma_inkernel_rel", "f16_f32"): 0.05,
        ("wmma_inkernel_rel", "tcec_n2_f16_f32"): 0.1,
        ("direct_dispatch_rel", "f16_f32"): 0.02,
        ("direct_dispatch_rel", "f32_f32"): 0.08,
        ("tcec_dispatch_rel", "fp16tcec"): 0.04,
        ("ozaki_dispatch_rel", "nm14"): 0.2,
        ("ozaki_dispatch_rel", "dgemm"): 0.5,
    }
    return lab.CostModel({**lab.read_cost_model(COST_MODEL).rows, **prices}, "made up")


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:16]


def outcome(action: Callable[[], str]) -> str:
    """A refusal is a result too."""
    try:
        return action()
    except lab.LabError as error:
        return f"refused: {error}"


def call_arguments(inputs: dict[str, Any]) -> dict[str, Any]:
    """Seeded values. They reach a little beyond each range, so that guards are taken too."""
    rng = np.random.default_rng(0)
    arguments = {}
    for name, given in inputs.items():
        distribution = lab.uniform(*given) if isinstance(given, tuple) else given
        if hasattr(distribution, "lo"):
            share = rng.uniform(-0.05, 1.05, (POINTS, *distribution.shape))
            arguments[name] = distribution.lo + share * (distribution.hi - distribution.lo)
        elif isinstance(given, int | float):
            arguments[name] = given
    return arguments


def compiled_results(choice: lab.Choice, arguments: dict[str, Any]) -> str:
    results = choice.jit("cpu")(**arguments)
    arrays = results if isinstance(results, tuple) else (results,)
    return "".join(np.asarray(array).tobytes().hex() for array in arrays)


def fingerprint(study: lab.Study, arguments: dict[str, Any]) -> dict[str, str]:
    tables = {
        "profile": study.profile.to_frame(),
        "subgraphs": study.subgraphs,
        "candidates": study.candidates,
        "remarks": study.remarks,
        "frontier": study.frontier.to_frame(),
    }
    texts = {name: table.to_csv(float_format=float.hex) for name, table in tables.items()}
    for choice in study.frontier:
        name = ",".join(map(str, choice.rows)) or "baseline"
        texts[f"{name}: results"] = outcome(lambda choice=choice: compiled_results(choice, arguments))
        for language in LANGUAGES:
            texts[f"{name}: {language}"] = outcome(lambda choice=choice, to=language: choice.source(to))
    # Compiled results that are all refusals would compare nothing.
    assert not all(text.startswith("refused") for name, text in texts.items() if name.endswith("results"))
    # A path in a table or a comment must not depend on where the project lies.
    return {name: digest(text.replace(str(DATA.parent), "")) for name, text in texts.items()}


def differences(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("--against", type=Path, help="an earlier output to compare with")
    parser.add_argument("--only", nargs="+", metavar="CASE")
    arguments = parser.parse_args()
    earlier = json.loads(arguments.against.read_text()) if arguments.against else None
    warnings.simplefilter("ignore", lab.LabWarning)
    found = {}
    failures = 0
    for name, kernel_and_inputs, options in cases():
        if arguments.only and name not in arguments.only:
            continue
        began = time.perf_counter()
        with tempfile.TemporaryDirectory() as cache:
            os.environ["POSEIDON_LAB_CACHE"] = cache
            options = {"cost_model": COST_MODEL, "progress": False} | options
            kernel, inputs = kernel_and_inputs()
            found[name] = fingerprint(lab.explore(kernel, inputs, **options), call_arguments(inputs))
        verdict = f"{len(found[name])} digests"
        if earlier and (changed := differences(found[name], earlier[name])):
            verdict = f"DIFFERS in {', '.join(changed[:8])}"
            failures += 1
        print(f"{name:32} {time.perf_counter() - began:5.1f} s  {verdict}", flush=True)
        arguments.output.write_text(json.dumps(found, indent=1))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
