"""Transactions on a backend, and what keeps them whole through outages, lost data and expiry."""
