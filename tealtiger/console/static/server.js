// Requests to the console's server, and the messages that tell how they went.

export const byId = (id) => document.getElementById(id);
export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const parse = (html) => element("template", { innerHTML: html }).content;

export const PATIENCE_MS = 4000;
const POLL_MS = 2000;
const failures = new Map();
const polls = [];
let noticeTimer;

// Storage belongs to one scheme, host and port, so no other local server is given the token.
export function takeToken() {
  const [, token] = location.hash.match(/^#token=([\w-]+)/) ?? [];
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/now");
}
takeToken();

// An error has a `status` if the server answered. An act is never given up, since it may yet apply.
export async function request(path, body) {
  const options = {
    headers: { Authorization: `Bearer ${localStorage.getItem("token")}` },
    signal: path === "act" ? null : AbortSignal.timeout(PATIENCE_MS),
    ...(body && { method: "POST", body: JSON.stringify(body) }),
  };
  let response, text;
  try {
    response = await fetch(`/api/${path}`, options);
    text = await response.text();
  } catch {
    throw new Error("The console's server, or its store, does not answer.");
  }
  if (!response.ok) throw Object.assign(new Error(text), { status: response.status });
  return response.headers.get("content-type").includes("json") ? JSON.parse(text) : text;
}

export function say(id, message) {
  if (byId(id).textContent !== message) Object.assign(byId(id), { textContent: message, hidden: !message });
}

export function notify(message, seconds = 10) {
  say("notice", message);
  clearTimeout(noticeTimer);
  if (seconds < Infinity) noticeTimer = setTimeout(() => say("notice", ""), seconds * 1000);
}

// Runs `refresh` every few seconds, one run at a time. Returns a function that runs it as soon as it can.
export function poll(refresh) {
  let running = false, again = false, timer;
  async function run() {
    if (running) return void (again = true);
    [running, again] = [true, false];
    clearTimeout(timer);
    await refresh().then(() => failures.delete(refresh), (error) => failures.set(refresh, error));
    showConnection();
    running = false;
    timer = setTimeout(run, again ? 0 : POLL_MS);
  }
  polls.push(run);
  return run;
}

export const refreshAll = () => polls.forEach((run) => run());

function showConnection() {
  const [error] = failures.values();
  const signedOut = error?.status === 401;
  say("outage", error ? `${error.message}${signedOut ? "" : " What you see may be old."}` : "");
  say("connection", !error ? "Live" : signedOut ? "Signed out" : "Offline");
  byId("connection").className = error ? "off" : "on";
}
