"""Writes a choice into the user's own source text, and gives the difference as a patch.

`changes` compares the choice's IR with the kernel's, and finds the values that are computed in a new way. `splices`
gives the guarded expression for each, over the values that the user's variables hold, and `raising` helps it. These
know no source language. The package for a language puts the expressions into the text, and `diff` makes the patch.
"""
