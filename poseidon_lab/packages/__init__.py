"""Writes a choice as a source package that builds and runs without the lab.

Enter at `assembly.package_files`. `library` makes the C library, `python` the function over it, and `shipped` holds
the files that are the same in every package. `folder` puts them on disk. Nothing here knows a study.
"""
