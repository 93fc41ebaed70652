"""Wide arithmetic through loops and memory, which is the cure of last resort.

A wide value is an unevaluated sum of floats, its words. The entry point is `search.WideSearch`.

- `numbers` has the arithmetic on words, `elementary` and `special` the library's functions, and `operations` the table
  of them all. They only build expressions.
- `slices` decides which values of a function become wide, and `widening` is the pass that makes them so. `decisions`
  lets a comparison or a rounding follow the wide values where an error bound shows that this is right, or
  `ties` proves a tie.
- `exponents` and `ranging` are the arithmetic and the pass for wide values that cannot overflow or underflow.
- `change` is the kind of change. `search` finds the fewest words that suffice, and `trimming` the fewest operations.
"""
