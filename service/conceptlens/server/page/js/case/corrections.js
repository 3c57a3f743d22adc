// The values that a person has set in one case. They outlast a reload, until the tab is closed.

import { postJson } from "../api.js";
import { modelKey } from "../state.js";

const SMALLEST_PICTURE = 64;

const storedAs = (model, image) =>
  `conceptlens.values.${modelKey(model)}.${image.stored ?? image.key}`;

/** `saved` are those of the case's verdict, which unsaved ones go before. */
export const restoredValues = (model, image, saved = {}) =>
  new Map(JSON.parse(sessionStorage.getItem(storedAs(model, image))) ?? Object.entries(saved));

export function keepValues(model, { image, values }) {
  // A stored case may have values in its verdict, so that having none is a change too.
  if (!values.size && !image.stored) forgetValues(model, image);
  else sessionStorage.setItem(storedAs(model, image), JSON.stringify([...values]));
}

export const forgetValues = (model, image) => sessionStorage.removeItem(storedAs(model, image));

/** The prediction with those values. The server keeps the image's encoding meanwhile. */
export function withValues(model, { image, values }, query, signal) {
  const set = [...values].map((each) => each.join(":")).join();
  const propagate = model.capabilities.includes("propagate");
  const options = { set, propagate, size: SMALLEST_PICTURE, caption: false, ...query };
  return postJson("intervene", model, image, options, signal);
}

/** Runs `work` one call at a time. Calls that come meanwhile are answered by a single further run. */
export function keepingUp(work) {
  let running = null;
  let wanted = false;
  const run = async () => {
    while (wanted) {
      wanted = false;
      await work();
    }
  };
  return () => {
    wanted = true;
    running ??= run().finally(() => (running = null));
    return running;
  };
}
