"""The reading of the files and tables that users bring."""
