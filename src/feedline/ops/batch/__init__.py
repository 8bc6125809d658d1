"""Operators that join elements into batches, or take batches apart."""
