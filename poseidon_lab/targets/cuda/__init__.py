"""Runs the lab's functions on an NVIDIA GPU.

The entry point is `target.CudaTarget`. It makes a `program.CudaProgram`, with a thread for each point, or a
`grids.GridProgram`, with a grid of threads for each. Both print CUDA source, which `runtime` compiles with NVRTC
and loads with CuPy. `first_use` compares a device's results with the CPU's before anything else is run on it.
"""
