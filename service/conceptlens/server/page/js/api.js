// The one way to the server: relative to this file, with the key, and a few requests at a time.

import { askForKey, storedKey } from "./key.js";
import { pause, whenResumed } from "./outage.js";

export const ROOT = new URL("../../", import.meta.url);

const MOST_IN_FLIGHT = 4;
const MOST_TRIES_WHEN_BUSY = 5;
const PATIENCE_MS = 120_000;
const WRITES = ["PUT", "PATCH"];
const FROM_A_PROXY = [502, 504];
const MOST_BYTES = 128 * 2 ** 20;
const LEAST_REFUSED = 2 ** 20; // bytes; nginx takes no more by default
const UNREACHED = "The server can't be reached.";
const TOO_LARGE = "The file is too large for the server, or for a proxy before it.";

const queue = [];
let inFlight = 0;
/** Whether the server predicts without a key. The page then goes on without what needs one. */
let isKeyOptional = false;

/** Not this request's fault, so it is worth sending again. */
const outage = (message) => Object.assign(new Error(message), { code: "outage" });

async function inTurn(work) {
  if (inFlight < MOST_IN_FLIGHT) inFlight += 1;
  else await new Promise((start) => queue.push(start));
  try {
    return await work();
  } finally {
    if (queue.length) queue.shift()();
    else inFlight -= 1;
  }
}

/** A browser reports a changed file just as it does a lost network. */
async function checkReadable(body) {
  try {
    if (body instanceof File) await body.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error("The file has changed or gone since you added it.");
  }
}

/** The whole response, so that nothing fails later. */
async function send(url, options, key) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const timeout = AbortSignal.timeout(PATIENCE_MS);
  const signal = options.signal ? AbortSignal.any([options.signal, timeout]) : timeout;
  try {
    const response = await fetch(url, { ...options, headers, signal, cache: "no-store" });
    return new Response(await response.blob(), response);
  } catch {
    options.signal?.throwIfAborted();
    await checkReadable(options.body);
    throw outage(timeout.aborted ? "The server doesn't answer." : UNREACHED);
  }
}

async function failure(response) {
  if (FROM_A_PROXY.includes(response.status)) return outage(UNREACHED);
  const { error } = await response.json().catch(() => ({}));
  const plain =
    response.status === 413 ? TOO_LARGE : `The server answered with status ${response.status}.`;
  const message = error?.message ?? plain;
  if (response.status === 503) return outage(message);
  return Object.assign(new Error(message), { code: error?.code });
}

/** A response that is ok. Asks for a key when one is needed, and waits for a busy server. */
async function requestNow(path, { query = {}, ...options }) {
  const url = new URL(path, ROOT);
  for (const [name, value] of Object.entries(query))
    if (value !== undefined) url.searchParams.set(name, value);
  for (let tries = 1; ;) {
    const key = storedKey();
    const response = await send(url, options, key);
    isKeyOptional ||= response.ok && !key;
    if (response.ok) return response;
    if (response.status === 401) {
      if (await askForKey(key, !isKeyOptional || WRITES.includes(options.method))) continue;
      throw isKeyOptional ? await failure(response) : outage("This server needs an API key.");
    } else if (response.status === 503 && tries++ < MOST_TRIES_WHEN_BUSY) {
      const seconds = Math.min(Number(response.headers.get("Retry-After") ?? 1) || 0, 30);
      await new Promise((resume) => setTimeout(resume, 1000 * seconds));
    } else throw await failure(response);
  }
}

/** A proxy may cut off a large upload as if the server had stopped. */
async function isRefusedForItsSize({ body }) {
  if (!(body?.size > LEAST_REFUSED)) return false;
  const probe = await fetch(new URL("livez", ROOT), { cache: "no-store" }).catch(() => null);
  return Boolean(probe?.ok);
}

/** For what changes nothing on the server. It outlasts an outage. */
const request = (path, options) =>
  inTurn(async () => {
    for (;;) {
      await whenResumed(options.signal);
      try {
        return await requestNow(path, options);
      } catch (error) {
        if (error.code !== "outage") throw error;
        if (error.message === UNREACHED && (await isRefusedForItsSize(options)))
          throw new Error(TOO_LARGE);
        pause(error.message);
      }
    }
  });

export const modelPath = (model, ...parts) =>
  ["models", model.name, ...parts].map(encodeURIComponent).join("/");

export const getJson = async (path, query, signal) =>
  (await request(path, { query, signal })).json();

/** For a dialog, behind which the notice of an outage can't be reached. */
export const getJsonNow = async (path, query) => (await requestNow(path, { query })).json();

/** From below /models/{name}, of that very version. */
export const getFromModel = (model, parts, query, signal) =>
  request(modelPath(model, ...parts), { query: { version: model.version, ...query }, signal });

/** Sends an image as the raw body, so that its file's name stays in the browser. */
export async function postJson(route, model, image, query, signal) {
  if (image.file?.size === 0) throw new Error("The file is empty, or can't be opened.");
  if (image.file?.size > MOST_BYTES) throw new Error("The file is larger than 128 MiB.");
  const response = await request(route, {
    method: "POST",
    query: { model: model.name, version: model.version, case: image.stored, ...query },
    headers: { "Content-Type": "application/octet-stream" },
    body: image.file,
    signal,
  });
  return response.json();
}

/** A question whose body is JSON. */
export async function postForJson(path, query, content, signal) {
  const headers = { "Content-Type": "application/json" };
  const body = JSON.stringify(content);
  return (await request(path, { method: "POST", query, headers, body, signal })).json();
}

/** A change. It is never repeated unasked, for it may have arrived. */
export async function write(method, path, content, etag) {
  const headers = { "Content-Type": "application/json", "If-Match": etag };
  try {
    const response = await requestNow(path, { method, headers, body: JSON.stringify(content) });
    return { content: await response.json(), etag: response.headers.get("ETag").replace("W/", "") };
  } catch (error) {
    if (error.code === "outage") error.message += " It isn't known whether this was saved.";
    throw error;
  }
}
