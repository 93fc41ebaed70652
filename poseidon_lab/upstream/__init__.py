"""What the lab exchanges with Poseidon, the LLVM pass that it is a workbench for and calls "upstream".

Poseidon profiles a program, cuts each marked function into subgraphs of floating-point operations, and proposes
candidates for them. It then picks among these with its own solver, unless `-poseidon-apply-rewrites` gives it a string
that names the picks. This package writes and reads that string, and Poseidon's files. Its entry points are
`exporting.Exporter` (from a choice to a string or a folder), `importing.rows_for` (the way back) and
`poseidon_model.PoseidonModel` (Poseidon's own prices and solver, for `model="poseidon"`).

The terms that the package uses are these.

generation
    A version of Poseidon's flags and files. G1 is that of the CGO 2026 paper. G2 is the default, and the spelling
    that the lab itself uses. G3 stands for later revisions, and G4, the newest, renames most flags. A `Dialect` says
    how one generation spells things.
unit
    A set of alternatives, of which at most one is picked. PT<i> has the precision changes of subgraph i, and M<i> the
    schemes of matrix product i. R<2k> and R<2k+1> have the rewrites of output k, in binary64 and in binary32.
sweep
    Poseidon's way to propose precision changes. It ranks a subgraph's operations by sensitivity, and gives a narrower
    format to a smaller and smaller share of them.
ordinal
    A candidate's position in its unit. G2 counts only the candidates that it keeps, so one that it drops shifts those
    after it.
item
    One entry of the string. In G2 it is a unit and an ordinal, such as `PT0_1`. From G3 on it may give the candidate's
    name instead, and the function that it is for, which Poseidon calls a site: `gap:PT0=All FP64(0%) + FP32(100%)`.
variable
    Poseidon calls the inputs of a function's subgraphs v0, v1, ..., and writes rewrites over these names.
pin
    An item that has been parsed. It is also G4's word for the flag.
stand-in
    Poseidon gets its rewrites from another program, Herbie. For each R unit it asks a *question*, which is the
    expression as written, and Herbie's *answers* become the unit's candidates. An export holds a script, `replay.py`,
    that stands in for Herbie and answers with the lab's rewrites.
compile
    One run of clang with Poseidon on a kernel. The lab never runs one. A `Compile` is its prediction of what such a
    run will see, and `numbering.Numbering` makes that prediction. A compile *offers* those of a study's candidates
    that Poseidon will have too, and the rest are *lost*.
export
    A folder with all that a compile needs to apply a choice. Its manifest, export.json, lets a study read it back.
row
    A candidate's position in the study's table. Poseidon knows nothing of rows.
"""
