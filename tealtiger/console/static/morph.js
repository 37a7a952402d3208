// Redraws a panel by changing only what differs, so that focus, selections and open details stay.

import { parse } from "./server.js";

export function draw(container, html) {
  const focused = document.activeElement;
  morphChildren(container, parse(html));
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) spare.set(kindOf(node), [...(spare.get(kindOf(node)) ?? []), node]);
  const wanted = [...fresh.childNodes].map((node) => morph(spare.get(kindOf(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    if (old.childNodes[index] !== node) old.insertBefore(node, old.childNodes[index] ?? null);
  });
}

function morph(old, fresh) {
  if (!old || old.isEqualNode(fresh)) return old ?? fresh;
  if (old.nodeType !== Node.ELEMENT_NODE) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  morphChildren(old, fresh);
  return old;
}
