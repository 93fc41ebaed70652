"""Stands in for CuPy and NVRTC: gcc compiles the launched source, and its threads run in turn."""

import ctypes
import functools
import re
import time
from pathlib import Path
from types import SimpleNamespace as Space

import numpy as np
from support import c_library

from poseidon_lab.backends import cuda

_PRELUDE = """#include <math.h>
#define __device__
#define __global__
#define __align__(bytes) __attribute__((aligned(bytes)))
static struct { long long x; } blockIdx, blockDim, threadIdx;
static void atomicMin(unsigned long long *p, unsigned long long v) { if (v < *p) *p = v; }
static long long __mul64hi(long long a, long long b) { return (long long)((__int128)a * b >> 64); }
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __dsub_rn(a, b) ((a) - (b))
#define __dadd_rn(a, b) ((a) + (b))
void set_thread(long long block, long long size, long long thread) {
    blockIdx.x = block; blockDim.x = size; threadIdx.x = thread;
}
"""


class DeviceArray(np.ndarray):
    @property
    def data(self):
        return Space(ptr=self.ctypes.data)


class Event:
    def record(self):
        self.time = time.perf_counter()

    def synchronize(self):
        pass


def _word(arg):
    if isinstance(arg, np.ndarray):
        assert isinstance(arg, DeviceArray), "host memory was passed to a kernel"
        return arg.ctypes
    return np.ctypeslib.as_ctypes_type(arg.dtype)(arg)


def install(monkeypatch, folder):
    """Returns what stands for CuPy. It lists the sources that were `compiled` and `launched`."""

    def compile_with_gcc(text, architecture):
        cupy.compiled.append(text)
        return text.encode(), ""

    def module(path):
        text = Path(path).read_text()
        plain = re.sub(r"struct (__align__\(\d+\)) (\w+) (\{.*\});", r"typedef struct \1 \3 \2;", text)
        library = c_library(_PRELUDE + plain.replace('extern "C" ', ""), folder)

        def launch(name, grid, block, args):
            cupy.launched.append(text)
            words = list(map(_word, args))
            for thread in np.ndindex(*grid, *block):
                library.set_thread(*map(ctypes.c_longlong, (thread[0], *block, thread[1])))
                library[name](*words)

        return Space(compile=lambda: None, get_function=lambda name: functools.partial(launch, name))

    def on_device(make):
        return lambda *args, **options: make(*args, **options).view(DeviceArray)

    makers = ("array", "asarray", "ascontiguousarray", "empty", "full", "ones", "from_dlpack")
    device = Space(
        Device=lambda: Space(id=0, compute_capability="80"),
        runtime=Space(getDeviceProperties=lambda _: {"name": b"host"}),
        Event=Event,
        get_elapsed_time=lambda start, end: (end.time - start.time) * 1e3,
    )
    own = {name: on_device(getattr(np, name)) for name in makers} | {"ndarray": DeviceArray}
    cupy = Space(**vars(np) | own, cuda=device, asnumpy=np.array, RawModule=module, compiled=[], launched=[])
    monkeypatch.setenv("POSEIDON_LAB_CACHE", str(folder / "cache"))
    monkeypatch.setattr(cuda, "load_cupy", lambda: cupy)
    monkeypatch.setattr(cuda, "compile_cuda", compile_with_gcc)
    monkeypatch.setattr(cuda, "_module", functools.cache(cuda._module.__wrapped__))
    return cupy
