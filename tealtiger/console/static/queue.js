// The approval queue. A refresh only adds cards at the end and marks finished ones. It never removes or
// redraws one, so typing is not lost and no other referral slides under the cursor.

import { byId, notify, parse, poll, request } from "./server.js";

const MAX_OPEN_CARDS = 50;
const NOT_PENDING = 409;
const queue = byId("queue");
const openCards = () => [...queue.querySelectorAll("article:not(.finished)")];

const refresh = poll(async () => {
  const pending = JSON.parse(await request("/referrals"));
  for (const card of openCards()) {
    if (!pending.includes(card.dataset.id)) finish(card, "No longer pending");
  }
  const shown = new Set([...queue.children].map((card) => card.dataset.id));
  const fresh = pending.filter((id) => !shown.has(id));
  for (const id of fresh.slice(0, MAX_OPEN_CARDS - openCards().length)) await addCard(id);
  const unshown = pending.length - openCards().length;
  byId("waiting").textContent = pending.length;
  byId("queue-note").textContent = unshown > 0 ? `${unshown} more will follow.` : pending.length ? "" : "Nothing is waiting.";
}, 2);

async function addCard(id) {
  try {
    queue.append(parse(await request(`/referrals/${id}`)));
  } catch (error) {
    if (error.status !== NOT_PENDING) throw error;
  }
}

function finish(card, outcome) {
  card.classList.add("finished");
  card.querySelector("fieldset").disabled = true;
  card.querySelector("output").value = outcome;
  byId("clear").disabled = false;
}

function editedArguments(card) {
  const editor = card.querySelector("textarea");
  return editor && editor.value !== editor.defaultValue ? editor.value : null;
}

async function resolve(card, resolution) {
  if (!byId("approver").reportValidity()) return;
  const approved = resolution === "ALLOW";
  try {
    await request(`/referrals/${card.dataset.id}`, {
      resolution,
      approver: byId("approver").value.trim(),
      note: card.querySelector("[name=note]").value,
      arguments: approved ? editedArguments(card) : null,
    });
    finish(card, approved ? "Approved" : "Rejected");
    notify("");
  } catch (error) {
    notify(error.message);
  }
  refresh();
}

queue.addEventListener("click", ({ target, detail: clicks }) => {
  if (target.dataset.resolution && clicks < 2) resolve(target.closest("article"), target.dataset.resolution);
});

queue.addEventListener("input", ({ target }) => {
  const card = target.closest("article");
  card.querySelector(".primary").textContent = editedArguments(card) === null ? "Approve" : "Approve edited";
});

byId("clear").addEventListener("click", () => {
  queue.querySelectorAll(".finished").forEach((card) => card.remove());
  byId("clear").disabled = true;
});
