"""Runs independent pieces of an exploration on several cores.

`count.using_workers` says how many processes may work at once, and `tasks.run_tasks` spreads a list of tasks over
them. `pool` has the forked processes. No result depends on how many there are.
"""
