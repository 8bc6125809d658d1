"""Operators: a plan node and its cursor for each."""
