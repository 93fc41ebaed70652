"""Native entries: Python functions, written in LLVM, that take one kind of call straight to a kernel's code.

For a small kernel the call costs more than the arithmetic. So when Python has served a call, an entry is compiled for
the calls like it. The entry checks and unboxes the arguments, runs the kernel and boxes the results. Any other call,
and any call at which the kernel stops, *misses*: it goes on unchanged to the code that was there before.

`writer` has an entry's control flow and reference counts, `numbers` and `arrays` read and make values, and `running`
calls the kernel. `dispatch.Dispatcher` is the object that holds the entries. `kernel_entry` writes those of `jit()`,
and `calls.entries` those of a drop-in.
"""
