"""Confirms a choice on millions of points, and attacks it for its worst one."""
