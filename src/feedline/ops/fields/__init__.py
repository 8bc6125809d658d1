"""`map_fields`, which applies native steps to some fields of each element."""
