"""The programs that give the figures in docs/reference/benchmarks.md."""
