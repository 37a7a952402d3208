"""The only code that decides. Start at `actions`."""
