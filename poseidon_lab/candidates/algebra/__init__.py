"""The search for algebraic rewrites."""
