"""Finding a checkpoint's files from the path that a user gives."""
