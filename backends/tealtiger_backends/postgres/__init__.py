from importlib.util import find_spec

from tealtiger.storage import BackendMisconfigured

if find_spec("psycopg") is None:
    raise BackendMisconfigured("PostgreSQL needs the extra `postgres`: install 'ag2-tealtiger[postgres]'.")

from tealtiger_backends.postgres.backend import PostgresBackend

__all__ = ["PostgresBackend"]
