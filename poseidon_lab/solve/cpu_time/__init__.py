"""Predicts how long a CPU takes for a function, if the cost model has latencies as well as prices.

The entry point is `estimate.block_times`. A sum of prices is right only while the processor's units are all kept busy,
so each loop's body, and the code outside all loops, is judged by what binds it:

- `regions` cuts the function into those parts, and finds how often each runs, and with how many lanes.
- `steps` says which unit each instruction occupies, for how long, and when its result is ready.
- `bounds` finds the time of one pass from the steps: by each unit's work, by chains of dependent steps, and by what
  one pass hands to the next.
"""
