"""Dtypes, nests, and the values that elements are made of."""
