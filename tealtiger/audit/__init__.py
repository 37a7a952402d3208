"""The audit trail: its records, reading it, and proving that it is whole."""
