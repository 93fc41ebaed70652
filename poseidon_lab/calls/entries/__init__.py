"""The native entries of a drop-in, which do for one kind of call what `drop_in.Runner` does in Python.

`serving.write_entry` is the way in. `matching` holds a call against its pattern, and `returning` builds the result.
`targets.cpu.entries` says what an entry is.
"""
