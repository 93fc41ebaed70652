"""Python functions as their callers see them: example calls on the way in, and a drop-in on the way out.

    Call, recording -> reading -> Kernel with an Interface -> pooling -> Domain ... Choice -> DropIn

`reading.read_calls` is the way in. It runs the original on copies (`running`), has the partial evaluator make a
kernel, pools the calls into points, and holds the baseline against the original (`checking`). `named_inputs` makes
calls of inputs that were given by name, and `surrogates` makes small calls of large ones.

`drop_in.DropIn` is the way out. It matches a call against the kernel's `Interface` (`finding`), turns its values into
the kernel's arguments (`passing`), runs the kernel (`launching`), and builds what the original would return
(`results`). `entries` does all of that in native code, for the kinds of call that it has seen.
`series` keeps pandas' labels, and `learning` finds the interfaces of a kernel that was read without calls.
`printing` prints a function that is called as the original is, for source that leaves the lab.
`timing` times the original. `origin` is what a kernel keeps of its calls, and `plain` stores an interface as data.
"""
