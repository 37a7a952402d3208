"""Drives examples/support_service over HTTP: two workers, one store, and 100 users at once."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from ag2_tealtiger import TealTigerGuard

pytest.importorskip("ag2")
pytest.importorskip("fastapi")

FOLDER = Path(__file__).parent.parent / "examples" / "support_service"
# Each tenant has users of the same names, and everyone writes to a ticket of the same name.
USERS = [(f"t{tenant}", f"u{user}") for tenant in range(10) for user in range(10)]


def labels_of(who):
    return {"tenant": who[0], "user": who[1]}


def who_in(labels):
    return labels["tenant"], labels["user"]


class Service:
    def __init__(self, stack, url, folder):
        self.events, self._output, self._turn = [], folder / "output.txt", 0
        environment = {**os.environ, "TEALTIGER_BACKEND": url, "SUPPORT_WEBHOOK": self._webhook(stack)}
        environment.pop("SUPPORT_MODEL", None)
        self.workers = [self._worker(stack, environment) for _ in range(2)]
        self.operator = stack.enter_context(closing(TealTigerGuard(backend=url)))

    def _webhook(self, stack):
        events = self.events

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def _worker(self, stack, environment):
        """On a port of its own, so that each is sure to get half of the requests."""
        with (
            socket.create_server(("127.0.0.1", 0), backlog=512) as listener,
            self._output.open("a") as output,
        ):
            command = ["-m", "uvicorn", "app:app", "--app-dir", FOLDER, "--log-level", "warning"]
            worker = subprocess.Popen(
                [sys.executable, *command, "--fd", str(listener.fileno())],
                env=environment,
                pass_fds=[listener.fileno()],
                stdout=output,
                stderr=output,
            )
            stack.callback(worker.wait, 60)
            stack.callback(worker.terminate)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def request(self, who, path, **body):
        self._turn += 1
        headers = {"X-Tenant": who[0], "X-User": who[1]}
        method, url = "POST" if body else "GET", self.workers[self._turn % 2] + path
        async with httpx.AsyncClient(timeout=120, verify=False, trust_env=False) as client:
            return await client.request(method, url, headers=headers, json=body or None)

    async def say(self, who, text):
        *chunks, end = map(json.loads, (await self.request(who, "/tickets/1", text=text)).iter_lines())
        return end | {"chunks": [line["chunk"] for line in chunks]}

    async def refunds(self, users, amount):
        asking = [self.say(who, f"Refund ${amount} on order {who[0]}-{who[1]}") for who in users]
        return dict(zip(users, await asyncio.gather(*asking), strict=True))

    def paid(self, amount):
        """As the tool itself printed it."""
        return sorted(re.findall(rf"Paid \${amount} on order (\w+)-(\w+)\.", self._output.read_text()))

    async def heard(self, count, is_wanted):
        async with asyncio.timeout(60):
            while len(found := list(filter(is_wanted, self.events))) < count:
                await asyncio.sleep(0.05)
        return found


@pytest.fixture(params=["redis", "postgres"])
def service(request, tmp_path):
    with ExitStack() as stack:
        yield Service(stack, request.getfixturevalue(f"{request.param}_url"), tmp_path)
    assert "Traceback" not in (output := (tmp_path / "output.txt").read_text()), output


async def test_nothing_crosses_between_a_hundred_users(service, tmp_path):
    await approvals_stay_with_their_users(service)
    await limits_stay_with_their_users_and_tenants(service)
    await a_push_reaches_both_workers(service, tmp_path)
    await each_user_is_charged_for_their_own_calls(service)
    assert service.operator.verify_audit_trail().ok


async def approvals_stay_with_their_users(service):
    operator, replies = service.operator, await service.refunds(USERS, 150)
    ids = {who_in(receipt.labels): receipt.decision_id for receipt in operator.pending_referrals()}
    for who, reply in replies.items():
        assert (reply["pending"], reply["denied"]) == ([ids[who]], [])
        assert len(reply["chunks"]) > 1 and "".join(reply["chunks"]) == reply["reply"]
    alerts = await service.heard(100, lambda event: event["type"] == "alert")
    assert {who_in(alert["labels"]): alert["id"] for alert in alerts} == ids

    approved, regretful, other = [who for who in USERS if who[1] < "u2"], ("t0", "u2"), ("t0", "u3")
    await service.say(regretful, "Never mind, cancel that.")
    for who in [regretful, *approved]:
        operator.resolve_refer(ids[who], "ALLOW", by="ana")
    for event in await service.heard(20, lambda event: event["type"] == "reply"):
        assert event["text"] == "Refunded $150 on order {tenant}-{user}.".format(**event["labels"])
    # The very call that was approved for a neighbour, in a ticket of the same name.
    assert (await service.say(other, "Refund $150 on order t0-u2"))["pending"]
    assert service.paid(150) == approved
    assert (await service.request(regretful, f"/refunds/{ids[regretful]}")).json() == {"state": "approved"}
    assert (await service.request(other, f"/refunds/{ids[regretful]}")).status_code == 404


async def limits_stay_with_their_users_and_tenants(service):
    operator, broke = service.operator, ("t0", "u0")
    operator.set_limit("user-month", labels_of(broke), 0.0001, by="ana")
    operator.set_limit("tenant-month", {"tenant": "t1"}, 0.0001, by="ana")
    operator.set_limit("refunds", {"tenant": "t2"}, 5000, by="ana")
    replies = await service.refunds(USERS, 100)

    def denied(code):
        return [who for who in USERS if replies[who]["denied"] == [code]]

    assert denied("BUDGET_EXCEEDED") == [broke, *USERS[10:20]]
    assert replies[broke]["reply"].startswith("Sorry, I cannot help")
    # Each tenant has had $300 of its $1,000.
    paid = service.paid(100)
    assert Counter(tenant for tenant, _ in paid) == {"t2": 10} | {f"t{n}": 7 for n in (0, *range(3, 10))}
    assert paid == [who for who in USERS if not replies[who]["denied"]]
    alerts = await service.heard(23, lambda event: "TOTAL_EXCEEDED" in event.get("codes", ()))
    assert sorted(who_in(alert["labels"]) for alert in alerts) == denied("TOTAL_EXCEEDED")


async def a_push_reaches_both_workers(service, folder):
    policies = folder / "policies.yaml"
    policies.write_text((FOLDER / "policies.yaml").read_text().replace("amount > 100", "amount > 10"))
    service.operator.push_policies(policies, by="ana")

    replies = await service.refunds(USERS[20:30], 20)

    assert all(reply["pending"] for reply in replies.values()) and service.paid(20) == []
    assert service.operator.limit_state("refunds", {"tenant": "t2"}).used == 1300


async def each_user_is_charged_for_their_own_calls(service):
    costs = Counter()
    for entry in service.operator.audit_trail:
        if entry.cost_tracked:
            costs[who_in(entry.labels)] += entry.cost_tracked
    usages = await asyncio.gather(*(service.request(who, "/usage") for who in USERS))
    assert len(costs) == 100
    assert [usage.json()["used"] for usage in usages] == pytest.approx([costs[who] for who in USERS])
