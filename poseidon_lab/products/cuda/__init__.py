"""The GPU's side of the schemes. `products.multiply` is the entry point, and puts these parts together.

Every scheme but plain binary32 and binary64 first packs its operands into a narrow format (`conversions`). Then
`cublas` multiplies them, or a generated tensor-core kernel does (`tensor_kernel`). That kernel comes in
`variants`, among which `tuning` finds the fastest. The order of its main loop is data (`schedule`), which
`checker` proves right before any text is generated. `device` launches the kernels.

In this package, a kernel is a CUDA `__global__` function, and not a user's function.
"""
