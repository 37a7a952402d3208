"""Finds the server that holds a namespace, and checks that it is fit to."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import cache

import redis
from redis.crc import key_slot
from redis.exceptions import RedisError, ResponseError

from tealtiger.storage import BackendUnavailable
from tealtiger_backends.redis.connections import Connection, connect
from tealtiger_backends.redis.url import RedisUrl
from tealtiger_backends.rules import Unusable

Address = tuple[str, int]
Client = redis.Redis | redis.RedisCluster

_warn_once = cache(logging.getLogger("tealtiger.storage").warning)


class Finder:
    def __init__(self, url: RedisUrl, key: bytes) -> None:
        self._url = url
        self._slot = key_slot(key)
        self._guides = url.addresses
        """Whom to ask the way, the most promising first."""

    def connect(self) -> Connection:
        url = self._url
        address = url.addresses[0]
        if url.kind == "sentinel":
            address = self._ask_around(self._ask_sentinel)
        elif url.kind == "cluster":
            address = self._ask_around(self._ask_node)
        return _checked(connect(address, url.login, url.tls, url.database))

    def _ask_around(self, ask: Callable[[Address], Address]) -> Address:
        failures: list[Exception] = []
        for guide in self._guides:
            try:
                return ask(guide)
            except (RedisError, BackendUnavailable) as error:
                failures.append(error)
                self._guides = [*(other for other in self._guides if other != guide), guide]
        raise next((error for error in failures if isinstance(error, Unusable)), failures[0])

    def _ask_sentinel(self, guide: Address) -> Address:
        with closing(connect(guide, self._url.sentinel_login, self._url.tls)) as sentinel:
            try:
                found = sentinel.ask("SENTINEL", "get-master-addr-by-name", self._url.service)
            except redis.AuthenticationError:
                raise Unusable("The Sentinel wants a login: add sentinel_password to the URL.") from None
            except ResponseError:
                raise Unusable(
                    "The server in the redis+sentinel URL does not answer as a Sentinel."
                ) from None
        if not found:
            raise Unusable("The Sentinel does not know the service that the URL names.")
        return found[0].decode(), int(found[1])

    def _ask_node(self, guide: Address) -> Address:
        with closing(connect(guide, self._url.login, self._url.tls)) as node:
            try:
                shards = node.ask("CLUSTER", "SLOTS")
            except ResponseError as error:
                raise Unusable(f"The server in the redis+cluster URL gave no slots: {error}") from None
        for first, last, *members in shards:
            if first <= self._slot <= last:
                # A node that gives no host is on the one that we asked.
                shard = [((host or b"").decode() or guide[0], port) for host, port, *_ in members]
                # The shard's members can show the way later, even if those in the URL are gone by then.
                self._guides = list(dict.fromkeys([guide, *shard, *self._guides]))
                return shard[0]
        raise BackendUnavailable("No node of the Redis Cluster serves this namespace's slot.")


def connect_like(client: Client, key: bytes) -> Connection:
    """A connection of our own, made with the settings of the user's client."""
    if isinstance(client, redis.RedisCluster):
        client.nodes_manager.initialize()
        client = client.get_redis_connection(client.get_node_from_key(key))  # type: ignore[no-untyped-call]
    pool = client.connection_pool
    return _checked(Connection(pool.connection_class, pool.connection_kwargs))


def _checked(connection: Connection) -> Connection:
    try:
        report = connection.ask("INFO").decode(errors="replace")
    except ResponseError as error:
        if str(error).startswith("BUSY "):
            raise
        _warn_once("Redis refused INFO, so its eviction policy could not be checked.")
        return connection
    info = dict(line.split(":", 1) for line in report.splitlines() if ":" in line)
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys") and info.get("maxmemory") != "0":
        raise Unusable(
            f"Redis has maxmemory-policy {policy}, which could drop freezes, budgets and the audit trail. "
            "Use noeviction or a volatile-* policy."
        )
    if [int(part) for part in info.get("redis_version", "7.0").split(".")[:2]] < [6, 2]:
        raise Unusable(f"Redis 6.2 or later is needed, and this is {info['redis_version']}.")
    if info.get("role") == "slave":
        raise BackendUnavailable("This Redis is a replica, and the store needs the primary.")
    return connection
