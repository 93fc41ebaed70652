"""Writes a choice into the user's own source text, and gives the difference as a patch."""
