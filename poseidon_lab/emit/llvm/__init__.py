"""Prints functions as LLVM IR. The text carries no fast-math flag, so LLVM neither fuses nor reorders.

The entry points are `source.llvm_source`, for a reader, and `point_loop.loop_module`, for the CPU's JIT. Both
use `scalar.ScalarEmitter`. What it shares with the CPU's vectorizer is in `emitter`, `arithmetic` and `writer`.
"""
