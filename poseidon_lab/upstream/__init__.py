"""What the lab exchanges with the Poseidon LLVM pass."""
