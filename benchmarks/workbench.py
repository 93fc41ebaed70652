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

# The first reading of the memory is taken once the caches have filled, and 200 more picks follow it.
PICKS = 250
PICKS_BETWEEN_READINGS = 50


def resident_mib():
    gc.collect()
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return resident_pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def forget_programs_and_timings(widget):
    """Have the next pick compiled and timed anew, as a first click is."""
    runs = widget.study._state.runs
    runs.programs._recent.clear()
    runs.measured.timings.clear()
    widget._store.state = replace(widget._store.state, timings=widget.study.timings)


def main():
    study = lab.explore(*lab.gallery.example("quadratic_root"), progress=False)
    widget = study.widget()
    drawing_times = []
    widget.observe(lambda _: drawing_times.append(time.perf_counter()), "_figures")

    until_plotted = []
    until_timed = []
    for count in range(1, PICKS + 1):
        forget_programs_and_timings(widget)
        drawing_times.clear()
        start = time.perf_counter()
        widget.select(study.frontier[count % len(study.frontier)])
        until_timed.append(time.perf_counter() - start)
        until_plotted.append(drawing_times[0] - start)
        if count % PICKS_BETWEEN_READINGS == 0:
            print(f"after {count:3} picks: {resident_mib():.1f} MiB")
    plotted = statistics.median(until_plotted)
    timed = statistics.median(until_timed)
    print(f"median: {plotted:.3f} s to the plots and the tab, {timed:.3f} s until the timing is shown too")


if __name__ == "__main__":
    main()
