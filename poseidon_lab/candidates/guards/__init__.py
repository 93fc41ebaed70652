"""Guards keep a choice from failing where the kernel as written works, and from taking other branches.

The entry point is `guarding.Guarding.applied`, which applies picks together with their guards:

- `decisions` makes comparisons, indices and roundings such as `floor` read values computed as written. `radii` makes
  that cheaper for a cut-off on a distance. `following` lets a comparison read more accurate values instead, where
  `error_bounds` shows that its outcome is certain.
- `deciding_calls` keeps decisions as they are with the C library, where full-range routines take its place.
  `library_rerun` goes back to the library where they make a result NaN or infinite.
- `replacements` makes a rewritten expression keep the roundings and the NaNs of the one that it replaces.
- `limits` works out the ranges that arguments and results must stay in, with the interval arithmetic of `ranges`.
- `restart` runs a whole call again as written if it breaks a limit. Where a kernel cannot be run twice, `local`
  computes only the failing value again.
"""
