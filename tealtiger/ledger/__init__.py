"""Typed transactions on a backend, and what keeps them whole through outages."""
