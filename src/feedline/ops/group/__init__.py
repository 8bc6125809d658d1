"""Operators that collect elements into windows and groups."""
