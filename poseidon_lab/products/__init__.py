"""Matrix products: the schemes, their emulation in NumPy, and their code for a GPU."""
