"""The built-in problems, and adapters for the ones that users bring."""
