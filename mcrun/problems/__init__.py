"""This package has the built-in problems, and the forms in which users bring their own."""
