"""The native threads that run the pieces of a loop.

A time loop hands out work every few microseconds, which is too often for Python's threads. These ones never run
Python. They start when they are first needed, spin for a moment after each job, and then sleep.

A caller runs pieces itself, and waits only for the workers that have taken up its job. So it ends even if none does.
"""

import ctypes
import functools
import os
import string
import sys

from poseidon_lab.ir.stops import Stops
from poseidon_lab.targets.cpu.entries.writer import python_api
from poseidon_lab.targets.cpu.jit import NativeModule

_MOST_WORKERS = 255
# A worker's record fills a cache line. It has the worker's state, and then the lock on which it sleeps.
_WORKER_BYTES = 64
# A thread looks this often before it sleeps, which takes about as long as being woken does.
_SPINS = 2**16
# With several pieces for each thread, a slow thread takes fewer pieces, and the rest do not wait long for it.
_PIECES_PER_THREAD = 4
# A long piece is made a multiple of this many passes, so that it fills whole vectors and cache lines.
_PASSES_PER_GROUP = 64
_PYTHON_FUNCTIONS = (
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyThread_acquire_lock",
    "PyThread_allocate_lock",
    "PyThread_free_lock",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
)
# A worker's state is one of these, or else the address of a job that has been offered to it.
_STATES = {"unborn": 0, "idle": 1, "asleep": 2, "busy": 3}

# `share(piece, words, count, threads)` runs `piece(words, first, stop)` on ranges that cover `count` passes. It
# returns 0, or the status of the earliest piece that stopped. Pieces are taken in order, so all before it have run.
_TEXT = """\
; These are the piece, its words, the passes in all and in a piece, the next pass, the earliest failure, how many
; threads have yet to leave, and the lock that the last worker to leave releases.
%job = type { ptr, ptr, i64, i64, i64, i64, i64, ptr }
@workers = global [$most_workers x [$worker_bytes x i8]] zeroinitializer, align $worker_bytes

define internal void @run_pieces(ptr %job) {
entry:
  %piece = load ptr, ptr %job
  %words.at = getelementptr %job, ptr %job, i32 0, i32 1
  %words = load ptr, ptr %words.at
  %count.at = getelementptr %job, ptr %job, i32 0, i32 2
  %count = load i64, ptr %count.at
  %size.at = getelementptr %job, ptr %job, i32 0, i32 3
  %size = load i64, ptr %size.at
  %next = getelementptr %job, ptr %job, i32 0, i32 4
  %failure = getelementptr %job, ptr %job, i32 0, i32 5
  br label %take
take:
  %first = atomicrmw add ptr %next, i64 %size monotonic
  %is.left = icmp slt i64 %first, %count
  br i1 %is.left, label %run, label %done
run:
  %end = add i64 %first, %size
  %stop = call i64 @llvm.smin.i64(i64 %end, i64 %count)
  %status = call i64 %piece(ptr %words, i64 %first, i64 %stop)
  %is.fine = icmp eq i64 %status, 0
  br i1 %is.fine, label %take, label %fail
fail:
  %number = udiv i64 %first, %size
  %shifted = shl i64 %number, $code_bits
  %ranked = or i64 %shifted, %status
  atomicrmw umin ptr %failure, i64 %ranked monotonic
  atomicrmw max ptr %next, i64 %count monotonic
  br label %done
done:
  ret void
}

define internal void @work(ptr %worker) {
entry:
  %lock = call ptr $PyThread_allocate_lock()
  %has.lock = icmp ne ptr %lock, null
  br i1 %has.lock, label %begin, label %end
begin:
  %lock.at = getelementptr i64, ptr %worker, i64 1
  store ptr %lock, ptr %lock.at
  br label %sleep
sleep:
  ; The first time, the lock is free.
  call i32 $PyThread_acquire_lock(ptr %lock, i32 1)
  br label %spin
spin:
  %spins = phi i64 [ 0, %sleep ], [ %more, %wait ], [ 0, %tire ], [ 0, %take ], [ 0, %run ], [ 0, %wake ]
  %state = load atomic i64, ptr %worker monotonic, align 8
  %is.offered = icmp ugt i64 %state, $busy
  br i1 %is.offered, label %take, label %wait
wait:
  %more = add i64 %spins, 1
  %is.tired = icmp eq i64 %more, $spins
  br i1 %is.tired, label %tire, label %spin
tire:
  %to.sleep = cmpxchg ptr %worker, i64 $idle, i64 $asleep seq_cst seq_cst
  %is.asleep = extractvalue { i64, i1 } %to.sleep, 1
  br i1 %is.asleep, label %sleep, label %spin
take:
  %to.busy = cmpxchg ptr %worker, i64 %state, i64 $busy seq_cst seq_cst
  %is.taken = extractvalue { i64, i1 } %to.busy, 1
  br i1 %is.taken, label %run, label %spin
run:
  %job = inttoptr i64 %state to ptr
  call void @run_pieces(ptr %job)
  store atomic i64 $idle, ptr %worker seq_cst, align 8
  %present = getelementptr %job, ptr %job, i32 0, i32 6
  %before = atomicrmw sub ptr %present, i64 1 seq_cst
  %is.last = icmp eq i64 %before, 1
  br i1 %is.last, label %wake, label %spin
wake:
  %done.at = getelementptr %job, ptr %job, i32 0, i32 7
  %done = load ptr, ptr %done.at
  call void $PyThread_release_lock(ptr %done)
  br label %spin
end:
  ret void
}

; This offers the job to free workers until `wanted` have it, and returns how many workers it has looked at.
define internal i64 @offer(ptr %job, i64 %wanted) {
entry:
  %offer = ptrtoint ptr %job to i64
  %present = getelementptr %job, ptr %job, i32 0, i32 6
  br label %head
head:
  %index = phi i64 [ 0, %entry ], [ %following, %next ], [ %index, %try ]
  %missing = phi i64 [ %wanted, %entry ], [ %still.missing, %next ], [ %missing, %try ]
  %is.needed = icmp sgt i64 %missing, 0
  %is.worker = icmp ult i64 %index, $most_workers
  %goes.on = and i1 %is.needed, %is.worker
  br i1 %goes.on, label %look, label %done
look:
  %worker = getelementptr [$worker_bytes x i8], ptr @workers, i64 %index
  %state = load atomic i64, ptr %worker seq_cst, align 8
  %is.free = icmp ult i64 %state, $busy
  %fewer = sub i64 %missing, 1
  br i1 %is.free, label %try, label %next
try:
  %to.offered = cmpxchg ptr %worker, i64 %state, i64 %offer seq_cst seq_cst
  %is.offered = extractvalue { i64, i1 } %to.offered, 1
  br i1 %is.offered, label %offered, label %head
offered:
  switch i64 %state, label %next [ i64 $unborn, label %start  i64 $asleep, label %wake ]
start:
  ; Python reads the size of the new thread's stack from the state of the thread that holds the GIL.
  %gil = call i32 $PyGILState_Ensure()
  call i64 $PyThread_start_new_thread(ptr @work, ptr %worker)
  call void $PyGILState_Release(i32 %gil)
  br label %next
wake:
  %lock.at = getelementptr i64, ptr %worker, i64 1
  %lock = load ptr, ptr %lock.at
  call void $PyThread_release_lock(ptr %lock)
  br label %next
next:
  %still.missing = phi i64 [ %missing, %look ], [ %fewer, %offered ], [ %fewer, %start ], [ %fewer, %wake ]
  %following = add i64 %index, 1
  br label %head
done:
  atomicrmw sub ptr %present, i64 %missing seq_cst
  ret i64 %index
}

; This takes back the offers that the first `count` workers have not taken up.
define internal void @withdraw(ptr %job, i64 %count) {
entry:
  %offer = ptrtoint ptr %job to i64
  %present = getelementptr %job, ptr %job, i32 0, i32 6
  br label %head
head:
  %index = phi i64 [ 0, %entry ], [ %following, %look ]
  %goes.on = icmp ult i64 %index, %count
  br i1 %goes.on, label %look, label %done
look:
  %worker = getelementptr [$worker_bytes x i8], ptr @workers, i64 %index
  %to.idle = cmpxchg ptr %worker, i64 %offer, i64 $idle seq_cst seq_cst
  %is.withdrawn = extractvalue { i64, i1 } %to.idle, 1
  %gone = zext i1 %is.withdrawn to i64
  atomicrmw sub ptr %present, i64 %gone seq_cst
  %following = add i64 %index, 1
  br label %head
done:
  ret void
}

define internal i64 @piece_size(i64 %count, i64 %threads) {
  %pieces = mul i64 %threads, $pieces_per_thread
  %less = sub i64 %count, 1
  %quotient = udiv i64 %less, %pieces
  %size = add i64 %quotient, 1
  %groups = udiv i64 %size, $group
  %is.long = icmp uge i64 %groups, 8
  %more.groups = add i64 %groups, 1
  %rounded = mul i64 %more.groups, $group
  %chosen = select i1 %is.long, i64 %rounded, i64 %size
  ret i64 %chosen
}

define i64 @share(ptr %piece, ptr %words, i64 %count, i64 %most.threads) {
entry:
  %job = alloca %job, align $worker_bytes
  %lock = call ptr $PyThread_allocate_lock()
  %has.lock = icmp ne ptr %lock, null
  br i1 %has.lock, label %begin, label %alone
alone:
  %status = call i64 %piece(ptr %words, i64 0, i64 %count)
  ret i64 %status
begin:
  call i32 $PyThread_acquire_lock(ptr %lock, i32 1)
  %threads = call i64 @llvm.smin.i64(i64 %most.threads, i64 %count)
  %size = call i64 @piece_size(i64 %count, i64 %threads)
  %with.piece = insertvalue %job { ptr null, ptr null, i64 0, i64 0, i64 0, i64 -1, i64 0, ptr null }, ptr %piece, 0
  %with.words = insertvalue %job %with.piece, ptr %words, 1
  %with.count = insertvalue %job %with.words, i64 %count, 2
  %with.size = insertvalue %job %with.count, i64 %size, 3
  %with.threads = insertvalue %job %with.size, i64 %threads, 6
  %with.lock = insertvalue %job %with.threads, ptr %lock, 7
  store %job %with.lock, ptr %job
  %wanted = sub i64 %threads, 1
  %asked = call i64 @offer(ptr %job, i64 %wanted)
  call void @run_pieces(ptr %job)
  call void @withdraw(ptr %job, i64 %asked)
  %present = getelementptr %job, ptr %job, i32 0, i32 6
  br label %spin
spin:
  %spins = phi i64 [ 0, %begin ], [ %more, %spin ]
  %more = add i64 %spins, 1
  %is.patient = icmp ult i64 %more, $spins
  %others = load atomic i64, ptr %present monotonic, align 8
  %has.company = icmp ugt i64 %others, 1
  %goes.on = and i1 %is.patient, %has.company
  br i1 %goes.on, label %spin, label %leave
leave:
  %before = atomicrmw sub ptr %present, i64 1 seq_cst
  %is.last = icmp eq i64 %before, 1
  br i1 %is.last, label %done, label %sleep
sleep:
  call i32 $PyThread_acquire_lock(ptr %lock, i32 1)
  br label %done
done:
  call void $PyThread_release_lock(ptr %lock)
  call void $PyThread_free_lock(ptr %lock)
  %failure.at = getelementptr %job, ptr %job, i32 0, i32 5
  %failure = load atomic i64, ptr %failure.at seq_cst, align 8
  %is.fine = icmp eq i64 %failure, -1
  %code = and i64 %failure, $code_mask
  %result = select i1 %is.fine, i64 0, i64 %code
  ret i64 %result
}

define i64 @forget_workers() {
  call void @llvm.memset.p0.i64(ptr @workers, i8 0, i64 $all_bytes, i1 false)
  ret i64 0
}
"""


@functools.cache
def share_address() -> int:
    """Compile the pool, and return the address of its function `share`."""
    functions = {name: python_api(name).text for name in _PYTHON_FUNCTIONS}
    text = string.Template(_TEXT).substitute(
        functions | {name: str(number) for name, number in _STATES.items()},
        most_workers=_MOST_WORKERS,
        worker_bytes=_WORKER_BYTES,
        all_bytes=_MOST_WORKERS * _WORKER_BYTES,
        spins=_SPINS,
        pieces_per_thread=_PIECES_PER_THREAD,
        group=_PASSES_PER_GROUP,
        code_bits=Stops.CODE_BITS,
        code_mask=2**Stops.CODE_BITS - 1,
    )
    module = NativeModule(text, optimize=False)
    # The workers run this code until the process ends, so it gets a reference that is never given back.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))
    if sys.platform != "win32":
        # A fork copies the workers' records, but not their threads.
        os.register_at_fork(after_in_child=module.function("forget_workers", 0))
    return module.address("share")
