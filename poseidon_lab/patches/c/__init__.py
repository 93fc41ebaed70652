"""Writes a choice into the user's own C, C++ or CUDA text.

- `source` finds the function in its file, with `tokens` and `statements`, and reads its kernel again with columns.
- `splicing` replaces only the changed statements. `slots` are the expressions that can be replaced, `roots` their
  instructions, and `matching` says which of those differ. `replacement` cuts out the new code with `slicing`, over
  what `scope` finds at hand. `carried` adds variables to loops, `layout` makes edits, and `unused` tidies up.
  `launches` keeps a CUDA kernel right for any launch.
- `new_body` is the other way, which keeps only the signature. `exits`, `overlap` and `tables` say when the user's
  statements must take over from it.
- Both print through `printing` and `places`, and give a `draft.Draft`. `standalone` cuts the function out of one.

Nothing here proves a draft right. The caller must compile it and run it beside the choice.
"""
