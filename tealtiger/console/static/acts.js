// The dialog, and what becomes of an act: done, refused, to be confirmed, or not known yet.

import { byId, element, notify, PATIENCE_MS, refreshAll, request } from "./server.js";

const dialog = document.querySelector("dialog");
const name = byId("by");
const UNKNOWN = "It is not known whether that was done. The page will show it once it is live again.";
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

name.value = localStorage.getItem("by") ?? "";
name.addEventListener("input", () => localStorage.setItem("by", name.value));

// Returns the reason if the act was refused, so that it can be shown where it was typed.
export async function perform(act) {
  const by = name.value.trim();
  if (!by) return ask({ title: "Who are you?", text: "Each act is recorded with a name.", choices: [["Go on", act]] });
  // Once the dialog has been closed, it may be open again for another act.
  let isLate = false;
  const close = () => isLate || dialog.close();
  const slow = setTimeout(() => {
    close();
    isLate = true;
    notify("There is no answer yet, and that may still be done. Waiting to learn…", Infinity);
  }, PATIENCE_MS);
  try {
    const { done, warnings, doubt } = await request("act", { ...act, by });
    clearTimeout(slow);
    close();
    notify(done ?? "", isLate ? 60 : 10);
    if (doubt) settle(doubt);
    if (warnings) {
      const verb = act.act[0].toUpperCase() + act.act.slice(1);
      const choices = [[`${verb} anyway`, { ...act, confirmed: true }]];
      ask({ title: "Nothing is done yet", text: warnings.join("\n\n"), choices, wary: true });
    }
  } catch (error) {
    clearTimeout(slow);
    const refused = error.status < 500;
    if (!refused) close();
    notify(refused ? error.message : `${error.message} ${UNKNOWN}`, refused ? 10 : 60);
    if (refused && !isLate) return error.message;
  } finally {
    refreshAll();
  }
}

// The store's answer was lost. Once the store is back, it can say whether the change had applied.
async function settle(doubt) {
  notify("The store did not confirm that, and it may have been done. Waiting to learn…", Infinity);
  let answer;
  while (!(answer = await request("doubt", doubt).catch(() => null))) await sleep(1000);
  notify(answer.applied ? "That was done: the store has now confirmed it." : "That was not done. Try again.", 60);
  refreshAll();
}

// Each choice is a label and an act. The fields' values are added to the act, unless it sets them to null.
export function ask({ title, text = "", fields = [], choices, wary = false }) {
  const all = name.value.trim() ? fields : [{ name: "by", label: "Your name", required: true }, ...fields];
  byId("dialog-title").textContent = title;
  byId("dialog-text").textContent = text;
  dialog.querySelector(".problem").textContent = "";
  byId("dialog-fields").replaceChildren(...all.map(({ label, ...properties }) => {
    const row = element("label", { textContent: label });
    row.append(element("input", { maxLength: 2000, autocomplete: "off", ...properties }));
    return row;
  }));
  const buttons = choices.map(([textContent, act], index) =>
    element("button", { textContent, act, className: index || wary ? "" : "primary" }));
  const cancel = element("button", { textContent: "Cancel", type: "button", onclick: () => dialog.close() });
  dialog.querySelector(".answers").replaceChildren(...buttons, cancel);
  if (!dialog.open) dialog.showModal();
  (dialog.querySelector("input") ?? cancel).focus();
}

dialog.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.ariaBusy === "true") return;
  const { by, ...typed } = Object.fromEntries(new FormData(form));
  if (by) localStorage.setItem("by", (name.value = by));
  const act = Object.fromEntries(Object.entries({ ...typed, ...event.submitter.act }).filter(([, value]) => value !== null));
  form.ariaBusy = "true";
  const problem = await perform(act);
  if (problem && dialog.open) {
    form.querySelector(".problem").textContent = problem;
    notify("");
  }
  form.ariaBusy = "false";
});

// A slow act has closed the dialog, and must not keep the next one from being sent.
dialog.addEventListener("close", () => (dialog.querySelector("form").ariaBusy = "false"));

document.addEventListener("click", ({ target }) => target.dataset?.ask && ask(JSON.parse(target.dataset.ask)));
