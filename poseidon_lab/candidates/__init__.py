"""The alternatives to the code as written, and how a set of them is applied to a kernel.

A kernel is first cut into subgraphs (`partition`), whose outputs are the sites (`sites`). `proposal.propose`, the
entry point, then asks each kind of change for its candidates. `change.Change` says what every kind must answer,
and the kinds are in `rewriting`, `precision`, `compensation` and `storage`. The expressions of rewrites come from
`algebra` and `fitting`. `versions.Versions` turns picked candidates into a function, with its `guards`.
"""
