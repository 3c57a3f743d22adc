// The case store: a list, and one case at a time from it.

import { fill, h } from "../dom.js";
import { loaded } from "../parts.js";
import { changed, watchAnew } from "../state.js";
import { caseList } from "./list.js";
import { Queue } from "./queue.js";
import { review } from "./review.js";

/** It outlasts the view, so that the filters do. */
const queue = new Queue();

export function worklistView(model, signal, models, store) {
  const view = h("div.stack");
  let opened = null;
  const open = (id) => {
    queue.last = id ?? opened;
    opened = id;
    changed("worklist");
  };
  const show = (untilNext) => {
    if (opened === null) fill(view, caseList(queue, store, open, untilNext));
    else
      fill(
        view,
        loaded("Opening the case", () => review(opened, { queue, store, model, open }, untilNext)),
      );
    scrollTo(0, 0);
  };
  watchAnew(["worklist"], show, signal);
  return view;
}
