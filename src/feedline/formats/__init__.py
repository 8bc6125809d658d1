"""Byte formats, and the opening of files. Nothing here knows about pipelines."""
