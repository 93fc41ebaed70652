"""What a kernel's operations see on its inputs: ranges, counts, and how much each matters to the results.

`recorder.Recorder` is the entry point, and `profile.Profile` is its result. The method is reverse-mode
differentiation by a tape: see Griewank and Walther, "Evaluating Derivatives" (2008). `instrument` makes the kernel
write each operation to a tape, `tapes` runs it, and `sweep` carries the adjoints back. `operand_tuples` draws from
the tapes the operands on which candidates are priced; `upstream_sampler` draws them from ranges, as upstream does.
`kappa` measures sensitivity by perturbation, for programs that cannot be differentiated, and `probing` runs
such a program for `kappa`.

In this package, "sweep" means the reverse pass over a tape, and not the precision candidate of that name.
"""
