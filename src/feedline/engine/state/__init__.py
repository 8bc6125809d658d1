"""What a state is made of: marks, seeds, and values as JSON."""
