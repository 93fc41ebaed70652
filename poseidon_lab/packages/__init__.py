"""Writes a choice as a source package that builds and runs without the lab."""
