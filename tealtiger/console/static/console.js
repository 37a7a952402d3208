// The views, their panels and the header.

import "./acts.js";
import "./queue.js";
import { draw } from "./morph.js";
import { byId, element, poll, refreshAll, request, say, takeToken } from "./server.js";

const views = [...document.querySelectorAll("main")];
const panels = [...document.querySelectorAll("[data-source]")].map(makePanel);

function makePanel(section) {
  const view = section.closest("main"), body = section.querySelector(".body"), form = section.querySelector("form");
  let query = new URLSearchParams(section.dataset.query);

  const refresh = poll(async () => {
    if (view.hidden) return;
    const asked = query;
    const html = await request(`${section.dataset.source}?${asked}`).catch((error) => {
      if (error.status !== 400) throw error;
      return element("p", { className: "empty problem", textContent: error.message }).outerHTML;
    });
    if (asked !== query) return;
    draw(body, html);
    const older = body.querySelector("[data-continue]");
    if (older) change({ before: older.dataset.continue }, false);
  });

  function change(values, isAddress = true) {
    query = new URLSearchParams(Object.entries({ ...Object.fromEntries(query), ...values }).filter(([, value]) => value));
    if (isAddress && "routed" in section.dataset) history.replaceState(null, "", `#/${view.dataset.view}?${query}`);
    refresh();
  }

  form?.addEventListener("input", ({ target }) => change({ [target.name]: target.value, before: "", start: "" }));
  form?.addEventListener("submit", (event) => event.preventDefault());
  body.addEventListener("click", ({ target }) => target.dataset.set && change(JSON.parse(target.dataset.set)));

  return function open(shownView, wanted) {
    if (shownView !== view || !("routed" in section.dataset) || `${wanted}` === `${query}`) return;
    query = wanted;
    body.replaceChildren();
    for (const field of form?.querySelectorAll("[name]") ?? []) field.value = query.get(field.name) ?? "";
  };
}

function route() {
  takeToken();
  const [path, query] = location.hash.slice(2).split("?");
  const shown = views.find((view) => view.dataset.view === path) ?? views[0];
  for (const view of views) view.hidden = view !== shown;
  for (const open of panels) open(shown, new URLSearchParams(query));
  const tab = `#/${shown.dataset.tab ?? shown.dataset.view}`;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === tab ? "page" : null;
  refreshAll();
}

poll(async () => {
  const { namespace, allFrozen, waiting, shareRead } = await request("pulse");
  document.title = `${waiting ? `(${waiting}) ` : ""}TealTiger · ${namespace}`;
  say("namespace", namespace);
  say("waiting", waiting ? `${waiting}` : "");
  const share = Math.floor(shareRead * 100);
  say("reading", share < 99 ? `${share}% of the trail has been read, newest first. Totals from it are still too low.` : "");
  const verb = allFrozen ? "Unfreeze" : "Freeze";
  document.body.classList.toggle("frozen", allFrozen);
  Object.assign(byId("freeze-all"), { textContent: `${verb} all`, disabled: false });
  byId("freeze-all").dataset.ask = JSON.stringify({
    title: `${verb} all agents`,
    fields: [{ name: "reason", label: "Reason (optional)" }],
    choices: [[verb, { act: "freeze", agent: "*", frozen: !allFrozen }]],
  });
});

addEventListener("hashchange", route);
// A browser slows the timers of a tab that nobody looks at.
addEventListener("focus", refreshAll);
route();
