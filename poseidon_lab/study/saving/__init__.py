"""The study file: a zip of one JSON document and the arrays that it refers to.

The entry points are `document.write_study` and `document.read_state`. Every key in this package is part of the
file format, whatever the classes call it. A change to what is stored needs a new `archive.FORMAT`, and a way to
read the old one.
"""
