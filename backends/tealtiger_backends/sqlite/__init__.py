from tealtiger_backends.sqlite.backend import SQLiteBackend

__all__ = ["SQLiteBackend"]
