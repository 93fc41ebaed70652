"""Explores many kernels, here or on other processes, and keeps each finished study in the cache folder.

The entry point is `exploring.explore_all`. `jobs` turns its arguments into a job for each kernel, `cache` has the
rows of jobs that were finished before, `executors` hands out the rest, and `worker` runs one.
"""
