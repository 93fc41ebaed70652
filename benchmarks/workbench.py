"""The time from a pick to its updated plot, and the workbench's memory over 200 picks.

python benchmarks/workbench.py
"""

import gc
import os
import statistics
import time
from dataclasses import replace
from pathlib import Path

import poseidon_lab as lab


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main():
    study = lab.explore(*lab.gallery.example("quadratic_root"), progress=False)
    widget, drawn = study.widget(), []
    widget.observe(lambda _: drawn.append(time.perf_counter()), "_figures")

    def pick(choice):
        # Every pick is compiled and timed anew, as a first click is.
        study._bench._programs.clear()
        study._bench.timings.clear()
        widget._store.state = replace(widget._store.state, timings={})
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
    print(f"median: {plot:.3f} s to the plots and the tab, {whole:.3f} s until the timing is shown too")


if __name__ == "__main__":
    main()
