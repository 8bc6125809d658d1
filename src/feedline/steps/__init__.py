"""What the steps of `map_fields` have in common. The steps are in `image` and `strings`."""
