"""Numeric functions of published packages, called as their own docstrings call them.

`drawing` states the rule by which they are drawn, `documented_calls` captures their calls, and `checking`
runs the lab on one. No code of those packages is kept here: `requirements.txt` installs them.
"""
