// The approval queue. A refresh adds cards at the end, and brings a card up to date where it stands.
// It never removes or shrinks one, so typing is not lost and no other referral slides under the cursor.

import { ask, perform } from "./acts.js";
import { draw } from "./morph.js";
import { byId, parse, poll, request } from "./server.js";

const PAGE = 20;
const FINISHED = "article:not([data-state=pending], [data-state=approved])";
const queue = byId("queue");
const all = (selector) => [...queue.querySelectorAll(selector)];
const selected = () => all("[data-state=pending] [type=checkbox]:checked").map((box) => box.closest("article").dataset.id);
let question = { state: "open", agent: null, search: "", size: PAGE };
let rejectable = [];

const refresh = poll(async () => {
  if (queue.closest("main").hidden) return;
  const asked = question;
  const shown = Object.fromEntries(all("article").map(({ dataset }) => [dataset.id, dataset.version]));
  const answer = await request("cards", { ...asked, shown });
  if (asked !== question) return;
  for (const html of answer.cards) place(parse(html).firstElementChild);
  draw(byId("queue-summary"), answer.summary);
  rejectable = answer.rejectable;
  const filtered = asked.search || asked.agent !== null || asked.state !== "open";
  byId("queue-note").textContent = queue.children.length ? "" : filtered ? "Nothing matches." : "Nothing is waiting.";
  Object.assign(byId("more"), { hidden: !answer.unshown, textContent: `Show more (${answer.unshown} not shown)` });
  showButtons();
});

function place(fresh) {
  const card = queue.querySelector(`[data-id="${fresh.dataset.id}"]`);
  if (!card) return queue.append(fresh);
  const hadFocus = card.contains(document.activeElement);
  card.style.minHeight = `${card.getBoundingClientRect().height}px`;
  // An ended referral's arguments are erased. Those on the card stay, unless they were edited since.
  const replaced = [".heading", ".progress"];
  if (fresh.querySelector("pre") || fresh.dataset.edited !== card.dataset.edited) replaced.push(".arguments");
  for (const part of replaced) card.querySelector(part).replaceWith(fresh.querySelector(part));
  Object.assign(card.dataset, fresh.dataset);
  if (hadFocus) card.focus({ preventScroll: true });
}

function showButtons() {
  const count = selected().length;
  const textContent = count ? `Reject ${count} selected` : `Reject all ${rejectable.length || ""}`;
  Object.assign(byId("reject-many"), { textContent, disabled: !(count || rejectable.length) });
  byId("clear").disabled = question.state === "ended" || !all(FINISHED).length;
}

function filter(change) {
  question = { ...question, size: PAGE, ...change };
  rejectable = [];
  queue.replaceChildren();
  refresh();
}

function editedArguments(card) {
  const editor = card.querySelector("textarea");
  return editor && editor.value !== editor.defaultValue ? editor.value : null;
}

queue.addEventListener("click", async ({ target, detail: clicks }) => {
  const act = target.dataset.answer;
  if (!act || clicks > 1) return;
  const card = target.closest("article"), id = card.dataset.id, note = card.querySelector("[name=note]").value;
  const problem = await perform(act === "approve" ? { act, id, note, arguments: editedArguments(card) } : { act, ids: [id], note });
  const line = card.querySelector("fieldset .problem");
  if (line) line.textContent = problem ?? "";
});

queue.addEventListener("input", ({ target }) => {
  const card = target.closest("article");
  card.querySelector(".primary").textContent = editedArguments(card) === null ? "Approve" : "Approve edited";
  showButtons();
});

byId("approvals").querySelector("[name=search]").addEventListener("input", ({ target }) => filter({ search: target.value }));
byId("queue-summary").addEventListener("click", ({ target }) => target.dataset.set && filter(JSON.parse(target.dataset.set)));

byId("more").addEventListener("click", () => {
  question = { ...question, size: Math.min(question.size + PAGE, 1000) };
  refresh();
});

// The ids are fixed now, so a referral that arrives while the dialog is open is not rejected unseen.
byId("reject-many").addEventListener("click", () => {
  const ids = selected().length ? selected() : rejectable;
  ask({
    title: `Reject ${ids.length} ${ids.length === 1 ? "referral" : "referrals"}`,
    fields: [{ name: "note", label: "Note (the agents get it)" }],
    choices: [["Reject", { act: "reject", ids }]],
  });
});

byId("clear").addEventListener("click", () => {
  all(FINISHED).forEach((card) => card.remove());
  showButtons();
});
