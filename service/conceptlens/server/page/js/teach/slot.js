// One slot: its prototype, the images in it, and what can be done to it.

import { h } from "../dom.js";
import { editing, isFree } from "../draft.js";
import { count, percent, slotText } from "../format.js";
import { editName } from "../naming.js";
import { button, cautions, hint, modelLabelled } from "../parts.js";
import { picture, synthetic } from "../pictures.js";
import { changed } from "../state.js";

const DRAGGED = "application/x-conceptlens-selection";

function tile({ selected, edits, predictedSlot }, found) {
  const { sha256, image, prediction } = found;
  const toggle = () => {
    if (!selected.delete(sha256)) selected.add(sha256);
    changed("selection");
  };
  const ondragstart = (event) => {
    selected.add(sha256);
    event.dataTransfer.setData(DRAGGED, "images");
  };
  const moved = edits.moves.get(sha256);
  return button(
    [
      picture(found.thumbnail, image.name),
      moved !== undefined &&
        h("span.tag.done", moved === predictedSlot(found) ? "confirmed" : "moved"),
      cautions(prediction),
    ],
    toggle,
    {
      title: image.name,
      draggable: "true",
      ondragstart,
      ondragend: () => changed("selection"),
      "aria-pressed": selected.has(sha256),
      "data-key": sha256,
    },
    ".tile",
  );
}

function usedControls({ model, concept, edits }, slot) {
  const key = (name) => ({ "data-key": `${name} ${slot.slot}` });
  if (edits.fates.has(slot.slot))
    return button(
      "Keep",
      editing(() => edits.fates.delete(slot.slot)),
      key("fate"),
      ".small",
    );
  const others = concept.slots.filter(
    (each) => each !== slot && !isFree(each) && !each.forbidden && !edits.fates.has(each.slot),
  );
  const heir = h(
    "select.small",
    { "aria-label": "Slot to merge into" },
    others.map((each) => h("option", { value: each.slot }, `into ${slotText(each)}`)),
  );
  return [
    button("Name", () => editName(model, concept.id, slot.slot), key("name"), ".small"),
    others.length > 0 && [
      h(
        "span.joined",
        button(
          "Merge",
          editing(() => edits.end(slot.slot, Number(heir.value))),
          key("fate"),
          ".small",
        ),
        heir,
      ),
      button(
        "Retire",
        editing(() => edits.end(slot.slot, null)),
        key("fate"),
        ".small",
      ),
    ],
  ];
}

function freeControls({ edits }, { slot }) {
  const oninput = (event) => {
    edits.names.set(slot, event.target.value.replace(/[\x00-\x1f\x7f]/g, " "));
    changed("wording");
  };
  const split = edits.splits.has(slot);
  const onchange = editing(() => edits.splits.delete(slot) || edits.splits.add(slot));
  return [
    h("input.small", {
      value: split ? "" : edits.names.get(slot),
      disabled: split,
      maxlength: 80,
      placeholder: "Name of the new value",
      "aria-label": "Name of the new value",
      "data-key": `value ${slot}`,
      oninput,
    }),
    h(
      "label.inline",
      h("input", { type: "checkbox", checked: split, onchange, "data-key": `split ${slot}` }),
      "Not new: split from a slot",
    ),
  ];
}

function fateText({ concept, edits }, slot) {
  const heir = edits.fates.get(slot.slot);
  return heir === null ? "to be retired" : `to be merged into ${slotText(concept.slots[heir])}`;
}

export function slotRow(board, slot, cases, prototype) {
  const free = isFree(slot);
  const ends = board.edits.fates.has(slot.slot);
  const ondragover = (event) => {
    if (ends || !event.dataTransfer.types.includes(DRAGGED)) return;
    event.preventDefault();
    row.classList.add("target");
  };
  const ondrop = (event) => {
    if (!event.dataTransfer.types.includes(DRAGGED)) return;
    event.preventDefault();
    board.moveSelected(slot.slot);
  };
  const title = h(
    "h2",
    h("span.id", slot.slot),
    ` ${free ? (slot.name ?? "Free slot") : slotText(slot)} `,
    slot.model_labelled && modelLabelled(),
    ends && [" ", h("span.tag.alert", fateText(board, slot))],
  );
  const about = free
    ? "For a value that has no slot yet"
    : `${percent(slot.share)} of the training images`;
  const row = h(
    `section.card.slot${free ? ".free" : ""}${ends ? ".ends" : ""}`,
    {
      "aria-label": `Slot ${slot.slot}`,
      ondragover,
      ondrop,
      ondragleave: () => row.classList.remove("target"),
    },
    prototype
      ? h("figure", prototype, synthetic("Prototype"))
      : h("div.no-prototype", { "aria-hidden": true }, "+"),
    h(
      "div.stack.tight",
      h(
        "header.spread",
        h(
          "div",
          title,
          hint(about, cases.length > 0 && ` · ${count(cases.length, "image")} of yours`),
        ),
        h(
          "div.actions",
          free ? cases.length > 0 && freeControls(board, slot) : usedControls(board, slot),
        ),
      ),
      cases.length > 0 &&
        h(
          "div.tiles",
          cases.map((found) => tile(board, found)),
        ),
    ),
  );
  return row;
}
