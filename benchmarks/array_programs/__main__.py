"""Check and time the baseline's drop-in of each array program against the original.

python -m benchmarks.array_programs [--default-threads] [--no-timing] [--quick | --target cuda] [NAME ...]

Each program is explored on its small call, with the search off. The drop-in must then match the original,
in results and in-place effects, at all three sizes and with no fallback. Both are timed on the large inputs.
"""

import argparse
import os
import statistics
import sys
import time

THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the programs whose names contain one of these")
    parser.add_argument("--default-threads", action="store_true", help="do not hold BLAS to one thread")
    parser.add_argument("--no-timing", action="store_true", help="only check, and skip the large size")
    loading = parser.add_mutually_exclusive_group()
    loading.add_argument("--quick", action="store_true", help="compile the baseline, and do not explore")
    loading.add_argument("--target", default="cpu", choices=("cpu", "cuda"), help="where the drop-in runs")
    return parser.parse_args()


def main():
    options = parse_arguments()
    if not options.default_threads:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))

    # BLAS reads those variables when NumPy is first imported.
    from .catalog import PROGRAMS
    from .program import SIZES
    from .running import fault, load, load_quickly, median_seconds

    names = [name for name in PROGRAMS if not options.names or any(part in name for part in options.names)]
    if not names:
        sys.exit(f"No program has such a name. They are: {', '.join(PROGRAMS)}.")
    sizes = [size for size in SIZES if size != "large" or not options.no_timing]
    print("BLAS has its default threads." if options.default_threads else "BLAS is held to one thread.")

    matching = 0
    ratios = {}
    for name in names:
        program = PROGRAMS[name]
        print(f"{name:20}", end="", flush=True)
        began = time.perf_counter()
        try:
            drop_in = load_quickly(program) if options.quick else load(program, options.target)
            print(f"loads in {time.perf_counter() - began:4.1f} s  ", end="", flush=True)
            faults = [found for size in sizes if (found := fault(program, drop_in, size))]
        except Exception as error:
            faults = [f"{type(error).__name__}: {error}"]
        if faults:
            print("FAILS:", "; ".join(faults))
            continue
        matching += 1
        if options.no_timing:
            print("matches")
            continue
        original, baseline = median_seconds(program, [program.function, drop_in])
        ratios[name] = original / baseline
        print(f"original {1e3 * original:6.1f} ms  drop-in {1e3 * baseline:6.1f} ms  {ratios[name]:6.2f}x")

    print(f"\n{matching} of {len(names)} programs load and match.")
    if ratios:
        slowest = min(ratios, key=ratios.get)
        print(
            f"The original's time over the drop-in's, for those {len(ratios)}: geometric mean "
            f"{statistics.geometric_mean(ratios.values()):.2f}x, least {ratios[slowest]:.2f}x ({slowest})."
        )
    return matching < len(names)


if __name__ == "__main__":
    sys.exit(main())
