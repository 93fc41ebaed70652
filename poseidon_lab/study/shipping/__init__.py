"""Wires a choice to the ways in which it leaves the lab: as source, as a patch and as a package.

The entry points are `sources.source`, `patching.patch` and `packaging.package`. They share `notes`, which has what a
header says, and `background`, which has the user's own words. `printed` and `c_trials` run the text that was written,
so that its header can have its own figures.
"""
