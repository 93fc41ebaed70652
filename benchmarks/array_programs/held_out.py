"""Programs that were written only after the tuning. They are reported apart.

An entry is `Program(function, make_inputs, large=(...), by_hand=loops)`. `make_inputs(rng, *large)` returns the
arguments, and `loops` is the same program under `by_hand.compiled`, with the same arguments and results.
"""

PROGRAMS = []
