"""A support service for many customers. docs/service.md walks through it."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

import httpx
from ag2.events import ModelMessageChunk
from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi import Path as InPath
from fastapi.responses import StreamingResponse
from support_agent import agent

from ag2_tealtiger import TealTigerGuard
from tealtiger import AuditEntry, ReferralError, TealEngine

ALERTS = {"BUDGET_WARNING", "BUDGET_EXCEEDED", "TOTAL_EXCEEDED", "POLICIES_UNAVAILABLE"}

guard = TealTigerGuard(  # TEALTIGER_BACKEND names the store that the workers share.
    TealEngine.from_file(Path(__file__).with_name("policies.yaml")),
    follow_policies=True,
    denial_text="Sorry, I cannot help with that now. Your reference is {decision_id}.",
)
guard.attach(agent)
webhook = httpx.AsyncClient()
logger = logging.getLogger("support")


async def notify(**event: object) -> None:
    if url := os.environ.get("SUPPORT_WEBHOOK"):
        (await webhook.post(url, json=event)).raise_for_status()
    else:
        print(json.dumps(event), flush=True)


@guard.on_decision
async def alert(entry: AuditEntry) -> None:
    if entry.action == "REFER" or ALERTS.intersection(entry.reason_codes):
        await notify(type="alert", id=entry.decision_id, labels=entry.labels, codes=entry.reason_codes)


async def deliver(referral_id: str) -> None:
    """Run an approved refund, and send the agent's reply on to its customer."""
    try:
        status = await asyncio.to_thread(guard.referral_status, referral_id)
        # A customer who has written since may have changed their mind, so their next message settles it.
        if status.state == "approved" and not status.person_wrote:
            reply = await guard.resume(agent, referral_id)
            await notify(type="reply", labels=status.labels, ticket=status.conversation_id, text=reply.body)
    except ReferralError:
        pass  # Another worker was first.
    except Exception:
        logger.exception("Referral %s was not delivered.", referral_id)


async def deliver_approvals() -> None:
    answers = guard.follow(code="REFER_RESOLVED")
    for receipt in await asyncio.to_thread(guard.approved_referrals):  # from while no worker ran
        await deliver(receipt.decision_id)
    async for entry in answers:
        await deliver(entry.correlation_id)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    delivering = asyncio.create_task(deliver_approvals())
    yield
    delivering.cancel()
    await asyncio.to_thread(guard.close)  # It waits for queued alerts, which need this loop.
    await webhook.aclose()


app = FastAPI(lifespan=lifespan)
Name = Annotated[str, Header(min_length=1, max_length=256)]


async def signed_in(x_tenant: Name, x_user: Name) -> dict[str, str]:
    """Put your own sign-in here. These headers are safe only behind a gateway that sets them."""
    return {"tenant": x_tenant, "user": x_user}


Customer = Annotated[dict[str, str], Depends(signed_in)]


@app.post("/tickets/{ticket}")
async def write(
    ticket: Annotated[str, InPath(max_length=256)], text: Annotated[str, Body(embed=True)], labels: Customer
) -> StreamingResponse:
    """Lines of JSON: the reply's chunks, and then the whole reply with the request's outcome."""

    async def lines() -> AsyncIterator[str]:
        request = guard.plugin(conversation=ticket, labels=labels)
        chunks: asyncio.Queue[ModelMessageChunk | None] = asyncio.Queue()
        async with agent.run(text, plugins=[request]) as run:  # A client that leaves cancels the turn.
            run.stream.where(ModelMessageChunk).subscribe(chunks.put)
            turn = asyncio.create_task(run.result())
            turn.add_done_callback(lambda _: chunks.put_nowait(None))
            while chunk := await chunks.get():
                yield json.dumps({"chunk": chunk.content}) + "\n"
            reply = await turn
        denied = [code for decision in request.denied for code in decision.reason_codes]
        pending = [decision.decision_id for decision in request.pending]
        yield json.dumps({"reply": reply.body, "denied": denied, "pending": pending}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.get("/refunds/{referral_id}")
def refund_state(referral_id: str, labels: Customer) -> dict[str, str]:
    with suppress(ReferralError):
        if (status := guard.referral_status(referral_id)).labels == labels:
            return {"state": status.state}
    raise HTTPException(404)


@app.get("/usage")
def usage(labels: Customer) -> dict[str, float]:
    state = guard.limit_state("user-month", labels)
    return {"used": state.used, "limit": state.limit}
