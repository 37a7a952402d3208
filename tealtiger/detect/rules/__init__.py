"""The built-in formats, one family to a module."""
