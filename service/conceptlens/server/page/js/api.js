// The one way to the server: relative to this file, with the key, and a few requests at a time.

import { askForKey, storedKey } from "./key.js";

export const ROOT = new URL("../../", import.meta.url);

const MOST_IN_FLIGHT = 4;
const MOST_TRIES_WHEN_BUSY = 5;

const queue = [];
let inFlight = 0;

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

async function send(url, options, key) {
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  try {
    return await fetch(url, { ...options, headers, cache: "no-store" });
  } catch (error) {
    if (options.signal?.aborted) throw error;
    const file = options.body instanceof File ? ", or the file has changed since you added it" : "";
    throw new Error(`The server can't be reached${file}.`);
  }
}

async function failure(response) {
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The server answered with status ${response.status}.`;
  return Object.assign(new Error(message), { code: error?.code });
}

/** A response that is ok. Asks for a key when one is needed, and waits for a busy server. */
function request(path, { query = {}, ...options }) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(
    Object.entries(query).filter(([, value]) => value !== undefined),
  );
  return inTurn(async () => {
    for (let tries = 1; ;) {
      const key = storedKey();
      const response = await send(url, options, key);
      if (response.ok) return response;
      if (response.status === 401) await askForKey(key);
      else if (response.status === 503 && tries++ < MOST_TRIES_WHEN_BUSY) {
        const seconds = Math.min(Number(response.headers.get("Retry-After") ?? 1) || 0, 30);
        await new Promise((resume) => setTimeout(resume, 1000 * seconds));
      } else throw await failure(response);
    }
  });
}

export const modelPath = (model, ...parts) =>
  ["models", model.name, ...parts].map(encodeURIComponent).join("/");

export const get = (path, query, signal) => request(path, { query, signal });

export const getJson = async (path, query, signal) => (await get(path, query, signal)).json();

/** Sends an image as the raw body, so that its file's name stays in the browser. */
export const post = (route, model, image, query, signal) =>
  request(route, {
    method: "POST",
    query: { model: model.name, ...query },
    headers: { "Content-Type": "application/octet-stream" },
    body: image.file,
    signal,
  });

export const postJson = async (...given) => (await post(...given)).json();

export const patch = (path, changes, etag) =>
  request(path, {
    method: "PATCH",
    headers: { "Content-Type": "application/json", "If-Match": etag },
    body: JSON.stringify(changes),
  });
