"""Writes LLVM IR that runs many passes of a loop at once, one in each lane. `targets.simd_loops` chooses the loops.

The entry point is `gate.LoopEmitter`. The scalar loop stays as it is, and a gate in front of it lets SIMD code take
it forward by some passes:

- `setup` works out for how many passes the loop goes on, its indices stay in their arrays, and its passes stay apart.
- `vectors` runs those passes, a vector at a time, with the blocks in a row under masks as `flow` arranges them.
- `memory` loads and stores, and holds each store back until the whole vector has passed its checks.
- `guards` lets wide vectors do without the code for lanes that fail a guard. Narrow ones have it.
- `in_order` then runs, lane by lane, what depends on earlier passes.

If any lane fails a check, the vector is dropped and the scalar loop runs the same passes. So a kernel stops where
scalar code stops, with the same numbers in its arrays.
"""
