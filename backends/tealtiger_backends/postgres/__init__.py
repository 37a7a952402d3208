from tealtiger.storage import BackendMisconfigured

try:
    from tealtiger_backends.postgres.backend import PostgresBackend
except ImportError as error:
    raise BackendMisconfigured(
        "PostgreSQL needs the extra `postgres`: install 'ag2-tealtiger[postgres]'."
    ) from error

__all__ = ["PostgresBackend"]
