from tealtiger_backends.redis.backend import RedisBackend

__all__ = ["RedisBackend"]
