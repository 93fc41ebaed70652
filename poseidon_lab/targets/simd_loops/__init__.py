"""Decides which loops of a function run as SIMD code, with one pass in each lane. `cpu.loops` writes that code.

The entry point is `planning.simd_loops`. It asks one question of each other module:

- `body`: does the loop have a plain shape, and which of its blocks run in every pass?
- `progressions`: which integers grow by the same amount in each pass?
- `bounds`: for how many passes does the loop go on, and do its checks hold?
- `dependences`: can one pass touch an element that another writes?
- `carried`: what does one pass hand to the next, and so must be computed in order?
- `lanes`: what is the same in all lanes, or evenly spaced?

See Allen and Kennedy, "Optimizing Compilers for Modern Architectures" (2001).
"""
