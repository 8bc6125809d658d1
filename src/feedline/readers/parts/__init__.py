"""`part` of a source that reads files."""
