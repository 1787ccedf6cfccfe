// Preloaded into `uip`. Writes each request to the evaluation service to standard error, as one
// prefixed line of JSON, for recorder.py. It runs in the user's Node, so it must work in Node 22.
"use strict";
const { AsyncLocalStorage } = require("node:async_hooks");
const { writeSync } = require("node:fs");

const { EVALSYNC_RECORDER_PREFIX: prefix, EVALSYNC_RECORDER_BLOCK_WRITES: blocksWrites } = process.env;
const SERVICE = /^[^?#]*\/agentsruntime_\//i;
const enclosingCall = new AsyncLocalStorage();

// Writes synchronously, since the program may exit before a stream has drained.
function writeRecord(record, token = "") {
  const line = `\n${prefix}${JSON.stringify(record)}\n`;
  let remainder = Buffer.from(token ? line.replaceAll(token, "[redacted]") : line);
  while (remainder.length) {
    try {
      remainder = remainder.subarray(writeSync(2, remainder));
    } catch (error) {
      if (error.code !== "EAGAIN") return;
    }
  }
}

// Bodies stay text, since parsing them here would round large integers. The clones are kept,
// since some versions of Node cancel the original's body when its clone is collected.
const clones = [];
function readText(message) {
  clones.push(message.clone());
  return clones.at(-1).text();
}

async function readRequestBody(input, init) {
  if (init?.body == null) return input?.body ? readText(input) : "";
  if (typeof init.body === "string") return init.body;
  const isStream = init.body[Symbol.asyncIterator]; // reading a stream would consume it
  return isStream ? "" : new Response(init.body).text();
}

async function recordExchange(send, input, init) {
  const method = String(init?.method ?? input?.method ?? "GET").toUpperCase();
  const url = String(input?.url ?? input);
  const isBlocked = Boolean(blocksWrites) && method !== "GET";
  const attempt = isBlocked ? () => Promise.reject(new TypeError("blocked by evalsync")) : send;
  if (!SERVICE.test(url)) return attempt();

  // A replacement for fetch may call the one before it. The innermost call is what was sent.
  const call = { isInnermost: true };
  if (enclosingCall.getStore()) enclosingCall.getStore().isInnermost = false;
  const authorization = new Headers(init?.headers ?? input?.headers).get("Authorization");
  const token = authorization?.match(/\S{16,}$/)?.[0]; // only to redact it if echoed
  const body = await readRequestBody(input, init).catch(() => "");
  const exchange = { method, url, body, status: 0, response_body: "", retry_after: "" };
  try {
    const response = await enclosingCall.run(call, attempt);
    try {
      exchange.response_body = await readText(response);
      exchange.status = response.status;
      exchange.retry_after = response.headers.get("Retry-After") ?? "";
    } catch {} // the program gets the same error when it reads the response
    return response;
  } finally {
    if (call.isInnermost) writeRecord({ ...exchange, is_blocked: isBlocked }, token);
  }
}

const apply = (target, self, args) =>
  recordExchange(() => Reflect.apply(target, self, args), ...args);
const wrapFetch = (fetch) => (typeof fetch === "function" ? new Proxy(fetch, { apply }) : fetch);

let currentFetch = wrapFetch(globalThis.fetch);
Object.defineProperty(globalThis, "fetch", {
  configurable: true,
  get: () => currentFetch,
  set: (replacement) => (currentFetch = wrapFetch(replacement)),
});
writeRecord("loaded");
