// Requests to the console's server, and the messages that tell how they went.

export const byId = (id) => document.getElementById(id);

const csrfToken = document.querySelector("meta[name=csrf-token]").content;
const failures = new Map();
let noticeTimer;

export async function request(path, body) {
  const options = body && { method: "POST", headers: { "X-CSRF-Token": csrfToken }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  const text = await response.text();
  if (!response.ok) throw Object.assign(new Error(text), { status: response.status });
  return text;
}

export function parse(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

export function notify(message) {
  Object.assign(byId("notice"), { textContent: message, hidden: !message });
  clearTimeout(noticeTimer);
  if (message) noticeTimer = setTimeout(() => notify(""), 15000);
}

// Runs `refresh` now and every few seconds, one run at a time. Returns a function that runs it at once.
export function poll(refresh, seconds) {
  let last = Promise.resolve();
  const attempt = () =>
    refresh().then(() => failures.delete(refresh), (error) => failures.set(refresh, error.message));
  const run = () => (last = last.then(attempt).then(showConnection));
  const repeat = () => run().then(() => setTimeout(repeat, seconds * 1000));
  repeat();
  return run;
}

function showConnection() {
  const [problem] = failures.values();
  Object.assign(byId("outage"), { hidden: !problem, textContent: problem && `${problem} What you see may be old.` });
  Object.assign(byId("connection"), problem ? { textContent: "Offline", className: "off" } : { textContent: "Live", className: "on" });
}
