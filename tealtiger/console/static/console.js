// The agents, the cost limits, the chart and the audit trail.

import "./queue.js";
import { byId, notify, parse, poll, request } from "./server.js";

const agentRows = new Map();
const panelHtml = new Map();
let before = "";

// Redrawing what has not changed would drop a selection.
function show(id, html) {
  if (panelHtml.get(id) !== html) byId(id).replaceChildren(parse(html));
  panelHtml.set(id, html);
}

// A row keeps its place and its button, so a click never lands on another agent or gets lost.
const refreshAgents = poll(async () => {
  for (const row of [...parse(await request("/agents")).children]) {
    const shown = agentRows.get(row.dataset.key);
    if (!shown) {
      agentRows.set(row.dataset.key, byId("agents").appendChild(row));
      continue;
    }
    [...row.children].forEach((cell, index) => {
      if (!cell.isEqualNode(shown.children[index])) shown.children[index].replaceWith(cell);
    });
  }
}, 2);

const refreshAudit = poll(async () => {
  const query = new URLSearchParams([...new FormData(byId("filters")), ["before", before]]);
  show("audit", await request(`/audit?${query}`));
}, 2);

poll(async () => show("spending", await request("/spending")), 5);
poll(async () => show("chart", await request("/chart")), 5);

byId("agents").addEventListener("click", async ({ target, detail: clicks }) => {
  // The second half of a double click would undo the first.
  if (!target.dataset.freeze || clicks > 1) return;
  try {
    const answer = await request("/freeze", { ...JSON.parse(target.dataset.freeze), reason: byId("reason").value });
    byId("reason").value = "";
    notify(JSON.parse(answer).warnings.join(" "));
  } catch (error) {
    notify(error.message);
  }
  refreshAgents();
  refreshAudit();
});

function searchBefore(position) {
  before = position;
  refreshAudit();
}

byId("filters").addEventListener("input", () => searchBefore(""));
byId("audit").addEventListener("click", ({ target }) => {
  if ("before" in target.dataset) searchBefore(target.dataset.before);
});
