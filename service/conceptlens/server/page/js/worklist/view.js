// The case store: a list, and one case at a time from it. The address holds the case and the filters.

import { addressed, noteAddress, viewAddress } from "../address.js";
import { askForKey, storedKey } from "../key.js";
import { button, emptyView, hint, loaded } from "../parts.js";
import { caseList } from "./list.js";
import { queueFor } from "./queue.js";
import { review } from "./review.js";

function refused({ message }) {
  const change = async () => (await askForKey(storedKey(), true)) && location.reload();
  return emptyView(
    "The worklist needs a reviewer's key",
    hint(message),
    button("Enter a key", change, {}, ".primary"),
  );
}

/** `store` is what the server says of it, or the error with which it refused to. */
export function worklistView(model, signal, models, store) {
  if (store instanceof Error) return refused(store);
  const { item, options } = addressed();
  const queue = queueFor(options);
  const address = (id) => viewAddress(model, "worklist", id, queue.options());
  const remember = () => noteAddress(address(item));
  const open = (id) => {
    queue.last = id ?? (Number(item) || null);
    remember();
    location.hash = address(id);
  };
  if (!item) return caseList(queue, store, { open, remember }, signal);
  return loaded("Opening the case", () =>
    review(Number(item), { queue, store, model, open }, signal),
  );
}
