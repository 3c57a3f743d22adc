// Teaches a new part from boxes that the user draws around it.

import { fill, h } from "../dom.js";
import { draftFor } from "../draft.js";
import { ownCases } from "../images.js";
import { typedName } from "../naming.js";
import { button, card, field, hint, loaded } from "../parts.js";
import { picture, preview } from "../pictures.js";
import { changed, watch, watchAnew } from "../state.js";
import { followDrag, viewer } from "../viewer/viewer.js";

const PREVIEW_SIDE = 1024;
const LEAST_SIDE = 0.015; // of the image: anything smaller was a click
const MOST_BOXES = 256;
const TAUGHT = "new part"; // among what is typed: the name of the concept that gets the next box

const boxBetween = ([x0, y0], [x1, y1]) =>
  [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)].map((edge) =>
    Number(edge.toFixed(4)),
  );

const rectangle = ([x, y, right, bottom]) =>
  h("rect.box", { x, y, width: right - x, height: bottom - y });

async function drawingBoard(model, found, nameInput, signal) {
  const draft = draftFor(model);
  const layer = h("svg.layer", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  const name = () => draft.typed[TAUGHT] ?? "";
  const boxes = () => draft.changes.boxes.get(name()) ?? [];
  const show = (unfinished) => {
    const own = boxes().filter(({ image }) => image === found.sha256);
    fill(
      layer,
      own.map(({ box }) => rectangle(box)),
      unfinished && rectangle(unfinished),
    );
  };
  const add = (box) => {
    const [left, top, right, bottom] = box;
    show();
    if (Math.min(right - left, bottom - top) < LEAST_SIDE) return;
    if (boxes().length >= MOST_BOXES)
      nameInput.setCustomValidity(`A concept takes ${MOST_BOXES} boxes at most.`);
    if (nameInput.reportValidity())
      draft.add({ kind: "box", name: name(), images: [found.sha256], box });
  };
  const ondrag = (start, camera) => {
    const at = (event) => camera.inImage(camera.inFrame(event));
    const from = at(start);
    followDrag(
      start,
      (event) => show(boxBetween(from, at(event))),
      (event) => add(boxBetween(from, at(event))),
    );
  };
  const boxInView = () => add(boxBetween(camera.inImage([0, 0]), camera.inImage([1, 1])));
  const tools = button("Box what is in view", boxInView, {}, ".small");
  const decoded = await preview(model, found.image, PREVIEW_SIDE, signal);
  const { element, camera } = viewer(decoded, { layers: layer, tools, ondrag });
  element.classList.add("drawing");
  watch(["draft", "wording"], show, signal);
  return element;
}

export function boxesCard(model, signal) {
  const draft = draftFor(model);
  const teach = (text) => {
    name.value = text;
    name.setCustomValidity("");
    draft.type(TAUGHT, text);
  };
  /** The boxes follow the name as it is edited. While it is empty or taken, they keep the last. */
  const oninput = () => {
    const [old, text] = [draft.typed[TAUGHT], typedName(name).trim()];
    const isTaken = text !== old && draft.changes.boxes.has(text);
    name.setCustomValidity(isTaken ? "Another new concept has that name." : "");
    if (!text || isTaken) return;
    draft.type(TAUGHT, text);
    draft.renamePart(old, text);
  };
  const others = h("div.tabs");
  const tab = (text) =>
    button(
      text,
      () => teach(text),
      { "aria-pressed": text === draft.typed[TAUGHT], "data-key": text },
      ".small",
    );
  const another = () => {
    teach("");
    name.focus();
  };
  const showOthers = () =>
    fill(
      others,
      [...draft.changes.boxes.keys()].map(tab),
      draft.changes.boxes.size > 0 && button("Start another concept", another, {}, ".quiet.small"),
    );
  watch(["draft", "wording"], showOthers, signal);
  const name = h("input", {
    value: draft.typed[TAUGHT],
    required: true,
    pattern: ".*\\S.*",
    maxlength: 80,
    oninput,
  });
  const [images, board] = [h("div.tiles"), h("div")];
  let chosen = null;
  const tile = (found) => {
    const choose = () => {
      chosen = found;
      changed("board");
    };
    const attributes = {
      title: found.image.name,
      "aria-pressed": found === chosen,
      "data-key": found.sha256,
    };
    return button(picture(found.thumbnail, found.image.name), choose, attributes, ".tile");
  };
  const showImages = () => {
    const cases = ownCases(model);
    fill(images, cases.length ? cases.map(tile) : hint("Add images of your own first."));
    if (chosen && !cases.includes(chosen)) {
      chosen = null;
      changed("board");
    }
  };
  const showBoard = (untilNext) =>
    fill(board, chosen && loaded("Loading", () => drawingBoard(model, chosen, name, untilNext)));
  watch(["images", "board"], showImages, signal);
  watchAnew(["board"], showBoard, signal);
  const section = card(
    "Teach a new concept",
    hint(
      "Name it, choose an image, and drag a tight box around every place that shows it. The rest of that image counts as not showing it. A few images are enough.",
    ),
    h(
      "div.pair",
      h("div.stack.tight", field("Name of the new concept", name), others, images),
      board,
    ),
  );
  section.classList.add("boxes");
  return section;
}
