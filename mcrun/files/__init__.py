"""Reading and writing tables, YAML and folders."""
