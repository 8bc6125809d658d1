"""Operators that read several datasets, or one several times."""
