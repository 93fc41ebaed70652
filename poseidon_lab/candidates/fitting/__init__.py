"""Approximations: library functions replaced by polynomials and rationals that are fitted to their range."""
