"""The built-in backends, a folder each."""
