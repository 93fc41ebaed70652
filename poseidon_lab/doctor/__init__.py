"""`poseidon-lab doctor`: checks this installation by running it."""
