"""Makes a function easier to read before it is printed. No pass here changes a bit that the function computes.

`preparing.for_reader` runs them all:

- `integers` removes arithmetic that does nothing, `arrays` shortens what only fills them, and `conditions` turns chains
  of branches into `and` and `or`.
- `rotation` moves the tests that clang put at the ends of loops back to their heads, and `counters` has each counted
  loop count as the user's did.
- `transformations` and `polynomials` replace error-free transformations and fitted functions by calls of `helpers`.
- `constants` and `names` name what the user has not named, and `widths` keeps expressions within a line.

What the CUDA target compiles, and what is exported to Poseidon, are printed without these passes.
"""
