"""The partial evaluator, which turns a Python function and example calls into a kernel."""
