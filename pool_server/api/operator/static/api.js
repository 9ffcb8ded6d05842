// Reads from the pool. Paths are relative, so the page works behind a path prefix.

import { encoded } from "./dom.js";

const KEY = "swe-pool-token";
const TIMEOUT_MS = 20000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

async function send(path, signal) {
  // A header is bytes, and the pool compares them with the token's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get() ?? ""));
  const headers = bytes ? { Authorization: `Bearer ${bytes}` } : {};
  const reply = await fetch(path, { headers, signal, cache: "no-store" });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, body.error ?? `The pool answered ${reply.status}.`);
}

export async function get(path, query = {}) {
  return (await send(`${path}?${encoded(query)}`, AbortSignal.timeout(TIMEOUT_MS))).json();
}

// The browser streams the reply into a blob, which it keeps on disk once that is large.
export async function download(path, name, query = {}) {
  const url = URL.createObjectURL(await (await send(`${path}?${encoded(query)}`)).blob());
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), TIMEOUT_MS);
}
