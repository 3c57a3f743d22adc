// While the server is away, every request waits behind one notice with one button.

import { fill } from "./dom.js";
import { button, notice } from "./parts.js";
import { changed, state } from "./state.js";

let resumed = Promise.resolve();

export function pause(reason) {
  if (state.paused) return;
  const place = document.getElementById("outage");
  resumed = new Promise((resolve) => {
    const resume = () => {
      state.paused = false;
      fill(place);
      changed("images");
      resolve();
    };
    const text = `${reason} Nothing is lost: the page is waiting.`;
    fill(place, notice("error", text, button("Try again", resume, {}, ".small")));
  });
  state.paused = true;
  changed("images");
}

/** Resolves when requests may go on, and rejects when this one is no longer wanted. */
export async function whenResumed(signal) {
  signal?.throwIfAborted();
  if (!state.paused) return;
  await new Promise((resolve, reject) => {
    resumed.then(resolve);
    signal?.addEventListener("abort", () => reject(signal.reason));
  });
}
