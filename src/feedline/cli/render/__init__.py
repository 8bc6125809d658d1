"""Showing values and pictures to someone at a shell."""
