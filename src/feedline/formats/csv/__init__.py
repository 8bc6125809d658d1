"""CSV files: their layout, the types of their columns, and reading them."""
