"""Finding out what the paths on a command line hold, and opening them."""
