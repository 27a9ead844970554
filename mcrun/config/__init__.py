"""Keys, YAML, and the typed settings that they become."""
