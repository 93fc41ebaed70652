"""Packages picks, installs each where there is no lab, runs its own test there, and times it beside the JIT.

python -m benchmarks.packages [--studies FOLDER] [NAME ...]

The picks are each gallery kernel's at tau=1e-6 and its most accurate, and those of five array programs at tau=1e-12.
A name selects a kernel of the gallery or any array program. Each package is built with gcc and with clang, and the
three take turns in one process, on one thread and on the same inputs. A ratio is a package's time over the JIT's.
"""

import argparse
import importlib.util
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
import warnings
from dataclasses import dataclass
from pathlib import Path

from .array_programs.__main__ import THREAD_VARIABLES

# BLAS reads these variables when NumPy is first imported.
os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))

import numpy as np

import poseidon_lab as lab
from poseidon_lab.ir.types import F64

from .array_programs.catalog import PROGRAMS
from .array_programs.picks import TAU, in_format
from .comparison import leaves

# There is one from each file of programs.
ARRAY_PROGRAMS = ("poisson_2d", "n_body", "layer_norm_gelu", "tridiagonal", "binned_statistics")
COMPILERS = {"gcc": "gcc", "clang": shutil.which("clang") or f"{shlex.quote(sys.executable)} -m ziglang cc"}
# A call on so many numbers takes far longer than its overhead, and its arrays still fit a cache.
POINTS = 2**16
# A kernel of vectors may spend only a fraction of a nanosecond on an element, so it gets this many.
VECTOR_LENGTH = 2**19
# The contenders take turns for this long, and at least this often.
SECONDS = 1.0
FEWEST_TURNS = 7


@dataclass(frozen=True)
class Case:
    label: str
    choice: lab.Choice
    name: str
    # This is the choice's `jit()` or its drop-in.
    jit: object
    args: tuple
    # With `out=`, the time has no page faults in it.
    takes_out: bool


@dataclass(frozen=True)
class Build:
    function: object
    seconds: float


def study_of(name, explore, folder):
    """Explore, or read the study that an earlier run has left in the folder."""
    if folder is None:
        return explore()
    path = folder / f"{name}.study"
    if not path.exists():
        explore().save(path)
    return lab.read_study(path)


def drawn(spec, rng):
    """Return a column of points, or for a kernel of vectors one long vector."""
    distribution = lab.uniform(*spec) if isinstance(spec, tuple) else spec
    count = VECTOR_LENGTH // distribution.shape[0] if distribution.shape else POINTS
    return distribution.draw(rng, count, F64).ravel()


def gallery_cases(name, folder):
    kernel, inputs = lab.gallery.example(name)
    study = study_of(name, lambda: lab.explore(kernel, inputs, progress=False), folder)
    rng = np.random.default_rng(0)
    args = tuple(drawn(inputs[argument], rng) for argument in kernel.arguments)
    is_elementwise = not any(getattr(spec, "shape", ()) for spec in inputs.values())
    picks = {"1e-6": study.pick(tau=1e-6, timed=False), "accurate": study.most_accurate(timed=False)}
    for label, choice in picks.items():
        yield Case(f"{name}, {label}", choice, name, choice.jit(), args, is_elementwise)


def program_cases(name, folder):
    program = PROGRAMS[name]
    args = in_format(program.inputs("large"), float)
    study = study_of(name, lambda: lab.explore(program.function, lab.call(*args), progress=False), folder)
    choice = study.pick(tau=TAU, timed=False)
    yield Case(name, choice, name, choice.drop_in(), args, takes_out=False)


def new_environment(folder):
    """Make an environment that has this one's NumPy and nothing else, and return its folder of packages."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    return site


def run(command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    if finished.returncode:
        raise RuntimeError(f"{shlex.join(map(str, command))} failed:\n{finished.stdout}{finished.stderr}")


def installed(package, name, compiler, environment):
    """Install the package into a new environment, run its test there, and load it here."""
    site = new_environment(environment)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-deps"]
    began = time.perf_counter()
    run([*pip, "--no-cache-dir", "--target", site, package], env=os.environ | {"CC": compiler})
    seconds = time.perf_counter() - began
    run([environment / "bin" / "python", "-I", package / f"test_{name}.py"])

    # Several builds have one name, and each must find its own submodules.
    for known in [each for each in sys.modules if each.partition(".")[0] == name]:
        del sys.modules[known]
    spec = importlib.util.spec_from_file_location(name, site / name / "__init__.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.set_threads(1)
    return Build(getattr(module, name), seconds)


def bits_of(function, args):
    """Return the bytes of all that a call returns, and of its arguments afterwards."""
    fresh = in_format(args, float)
    return [
        np.asarray(value).tobytes() for _, value in leaves([function(*fresh), fresh]) if value is not None
    ]


def ratios_to_the_jit(case, functions):
    """Return the JIT's median seconds, and for each function the median of its time over the JIT's in a turn."""
    options = {"out": case.jit(*case.args)} if case.takes_out else {}
    contenders = [case.jit, *functions]
    turns = []
    end = time.process_time() + SECONDS
    while len(turns) < FEWEST_TURNS or time.process_time() < end:
        turn = {}
        # Whoever comes first finds other data in the cache, so the order changes.
        for position in np.roll(range(len(contenders)), len(turns)):
            args = case.args if case.takes_out else in_format(case.args, float)
            # A long call of a drop-in runs in another thread, whose time must count.
            began = time.process_time()
            contenders[position](*args, **options)
            turn[position] = time.process_time() - began
        turns.append(turn)
    ratios = [statistics.median(turn[at] / turn[0] for turn in turns) for at in range(1, len(contenders))]
    return statistics.median(turn[0] for turn in turns), ratios


def measure(case, folder):
    """Print one pick's line, and return its ratio for each compiler."""
    package = case.choice.package(folder / "package")
    kilobytes = sum(path.stat().st_size for path in package.rglob("*") if path.is_file()) / 1000
    builds = {
        key: installed(package, case.name, compiler, folder / key) for key, compiler in COMPILERS.items()
    }
    expected = bits_of(case.jit, case.args)
    differing = [key for key, build in builds.items() if bits_of(build.function, case.args) != expected]
    seconds, ratios = ratios_to_the_jit(case, [build.function for build in builds.values()])
    cells = [f"{ratio:8.2f}x {build.seconds:5.0f} s" for ratio, build in zip(ratios, builds.values())]
    print(
        f"{1e3 * seconds:9.3f} ms",
        *cells,
        f"{kilobytes:7.0f} kB",
        "differ" if differing else "same",
        flush=True,
    )
    if differing or getattr(case.jit, "fallbacks", 0):
        raise RuntimeError(f"the package does not repeat the JIT's results with {' and '.join(differing)}")
    return dict(zip(builds, ratios))


def summarize(ratios):
    for compiler in COMPILERS:
        own = {label: each[compiler] for label, each in ratios.items()}
        worst = max(own, key=own.get)
        mean = statistics.geometric_mean(own.values())
        print(
            f"With {compiler}: geometric mean {mean:.2f}x of {len(own)}, worst {own[worst]:.2f}x ({worst})."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*lab.gallery.names(), *ARRAY_PROGRAMS])
    parser.add_argument("--studies", type=Path, metavar="FOLDER", help="keep the studies here between runs")
    options = parser.parse_args()
    if unknown := set(options.names) - {*lab.gallery.names(), *PROGRAMS}:
        parser.error(f"there is no kernel called {min(unknown)}")
    # The lab warns of each scalar that the call gives only one value.
    warnings.simplefilter("ignore", lab.LabWarning)

    print(f"{'':32}{'JIT':>12}{'gcc':>10}{'build':>8}{'clang':>10}{'build':>8}{'folder':>11} bits")
    ratios = {}
    has_failure = False
    for name in options.names:
        for case in (program_cases if name in PROGRAMS else gallery_cases)(name, options.studies):
            print(f"{case.label:32}", end="", flush=True)
            try:
                with tempfile.TemporaryDirectory() as folder:
                    ratios[case.label] = measure(case, Path(folder))
            except (lab.LabError, RuntimeError) as error:
                print("FAILS:", error)
                has_failure = True
    if ratios:
        summarize(ratios)
    return has_failure


if __name__ == "__main__":
    sys.exit(main())
