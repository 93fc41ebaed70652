"""The time from a pick to its updated plot, and the workbench's memory over 200 picks.

python benchmarks/workbench.py
"""

import gc
import os
import statistics
import time
from pathlib import Path

import poseidon_lab as lab


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main():
    study = lab.explore(*lab.gallery.example("quadratic_root"), progress=False)
    widget, drawn = study.widget(), []
    widget._errors.observe(lambda _: drawn.append(time.perf_counter()), "_py2js_update")

    def pick(choice):
        # Every pick is compiled anew, as a first click is.
        study._bench._programs.clear()
        began = time.perf_counter()
        widget.select(choice)
        return next(at for at in drawn if at > began) - began, time.perf_counter() - began

    times = []
    for count in range(250):
        times.append(pick(study.frontier[count % len(study.frontier)]))
        drawn.clear()
        if count % 50 == 49:
            print(f"after {count + 1:3} picks: {resident_mib():.1f} MiB")
    plot, whole = map(statistics.median, zip(*times))
    print(f"median: {plot:.3f} s to the error plot, {whole:.3f} s until the tab and the timing are shown too")


if __name__ == "__main__":
    main()
