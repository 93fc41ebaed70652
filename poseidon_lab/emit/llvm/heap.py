"""The LLVM code for local arrays that live on the heap.

Each such array has one buffer, which grows when its instruction asks for more. The 16 bytes in front of a buffer
hold the address that `malloc` gave, and the buffer's size in bytes.
"""

import functools
import os

from poseidon_lab.emit.llvm.writer import Writer

# The JIT must call the function of this name, if a module has one, before it drops the module.
RELEASE = "lab.release"
# This constant has the size of the largest buffer that is asked for.
LIMIT = "lab.heap.limit"
# A buffer up to this size is kept for the next call, since touching fresh pages takes several times as long as a
# simple loop over them. A larger one is given back, so that an idle kernel holds little memory.
_MAX_KEPT_BYTES = 2**26
# This stands for the size of the machine's memory where Python cannot ask for it.
ASSUMED_MEMORY_BYTES = 2**40

# `lab.resize` returns a buffer for `count` elements in place of `old`, or null. It is never inlined, since LLVM
# would then forget that two buffers do not overlap. A buffer starts on a cache line, which has 64 bytes.
_HELPERS = """\
@{limit} = internal constant i64 {max_bytes}
declare noalias ptr @malloc(i64)
declare void @free(ptr)

define internal i64 @lab.capacity(ptr %buffer) nounwind {{
  %is.null = icmp eq ptr %buffer, null
  br i1 %is.null, label %none, label %some
none:
  ret i64 -1
some:
  %field = getelementptr i64, ptr %buffer, i64 -1
  %capacity = load i64, ptr %field
  ret i64 %capacity
}}

define internal void @lab.free(ptr %buffer) noinline nounwind {{
  %is.null = icmp eq ptr %buffer, null
  br i1 %is.null, label %done, label %some
some:
  %field = getelementptr i64, ptr %buffer, i64 -2
  %block = load ptr, ptr %field
  call void @free(ptr %block)
  br label %done
done:
  ret void
}}

define internal noalias ptr @lab.resize(ptr %old, i64 %count, i64 %element.bytes) noinline nounwind {{
  %bytes = mul i64 %count, %element.bytes
  %limit = load i64, ptr @{limit}
  %most = udiv i64 %limit, %element.bytes
  %is.absurd = icmp ugt i64 %count, %most
  br i1 %is.absurd, label %refuse, label %compare
compare:
  %capacity = call i64 @lab.capacity(ptr %old)
  %fits = icmp sle i64 %bytes, %capacity
  br i1 %fits, label %reuse, label %grow
reuse:
  ret ptr %old
grow:
  %padded = add i64 %bytes, 80
  %block = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %refuse, label %align
align:
  call void @lab.free(ptr %old)
  %address = ptrtoint ptr %block to i64
  %past.line = and i64 %address, 63
  %to.next.line = sub i64 64, %past.line
  %has.room = icmp uge i64 %to.next.line, 16
  %to.line.after = add i64 %to.next.line, 64
  %offset = select i1 %has.room, i64 %to.next.line, i64 %to.line.after
  %buffer = getelementptr i8, ptr %block, i64 %offset
  %block.field = getelementptr i64, ptr %buffer, i64 -2
  store ptr %block, ptr %block.field
  %capacity.field = getelementptr i64, ptr %buffer, i64 -1
  store i64 %bytes, ptr %capacity.field
  ret ptr %buffer
refuse:
  call void @lab.free(ptr %old)
  ret ptr null
}}
"""
# Several threads may run a kernel at once, so a buffer is taken from its global and put back by atomic exchanges.
_KEEP = f"""\
define internal void @lab.keep(ptr %global, ptr %buffer) noinline nounwind {{
  %capacity = call i64 @lab.capacity(ptr %buffer)
  %is.small = icmp ule i64 %capacity, {_MAX_KEPT_BYTES}
  br i1 %is.small, label %keep, label %drop
keep:
  %displaced = atomicrmw xchg ptr %global, ptr %buffer acq_rel
  call void @lab.free(ptr %displaced)
  ret void
drop:
  call void @lab.free(ptr %buffer)
  ret void
}}
"""


@functools.cache
def memory_bytes() -> int:
    """Return the size of this machine's memory. A system may grant more, and end the process when it is used."""
    if not hasattr(os, "sysconf"):
        return ASSUMED_MEMORY_BYTES
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Heap:
    """Writes the code that gets and gives back one function's buffers.

    If it is for the JIT, buffers are kept from one call to the next, and none may exceed this machine's memory.
    """

    def __init__(self, out: Writer, *, is_for_jit: bool) -> None:
        self._out = out
        self._is_for_jit = is_for_jit
        self._arrays: list[str] = []

    def reserve(self, array: str, count: str, element_bytes: int) -> None:
        """Define `%array` as a buffer for `count` elements, which is null if there is no room for them."""
        out = self._out
        self._arrays.append(array)
        max_bytes = memory_bytes() if self._is_for_jit else ASSUMED_MEMORY_BYTES
        out.declare(_HELPERS.format(limit=LIMIT, max_bytes=max_bytes))
        out.prologue.append(f"  %{array}.buffer = alloca ptr")
        if self._is_for_jit:
            out.declare(_KEEP)
            out.declare(f"@kept.{array} = internal global ptr null")
            out.prologue.append(f"  %{array}.kept = atomicrmw xchg ptr @kept.{array}, ptr null acq_rel")
            out.prologue.append(f"  store ptr %{array}.kept, ptr %{array}.buffer")
        else:
            out.prologue.append(f"  store ptr null, ptr %{array}.buffer")
        old = out.temporary(f"load ptr, ptr %{array}.buffer")
        out.write(f"%{array} = call ptr @lab.resize(ptr {old}, i64 {count}, i64 {element_bytes})")
        out.write(f"store ptr %{array}, ptr %{array}.buffer")

    def give_back(self) -> None:
        """Write the code that must come before each `ret`. All arrays must have been reserved by now."""
        out = self._out
        for array in self._arrays:
            buffer = out.temporary(f"load ptr, ptr %{array}.buffer")
            if self._is_for_jit:
                out.write(f"call void @lab.keep(ptr @kept.{array}, ptr {buffer})")
            else:
                out.write(f"call void @lab.free(ptr {buffer})")
        if self._arrays and self._is_for_jit:
            out.declare(self._release_function())

    def _release_function(self) -> str:
        """Print the function that frees the buffers which are kept."""
        lines = [f"define i64 @{RELEASE}() nounwind {{"]
        for array in self._arrays:
            lines.append(f"  %{array} = load ptr, ptr @kept.{array}")
            lines.append(f"  call void @lab.free(ptr %{array})")
        return "\n".join([*lines, "  ret i64 0", "}"])
