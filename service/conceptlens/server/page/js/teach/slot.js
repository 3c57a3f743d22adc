// One slot: its prototype, the images in it, and what can be done to it.

import { h } from "../dom.js";
import { count, percent, slotText } from "../format.js";
import { editName, typedName } from "../naming.js";
import { button, cautions, choice, hint, modelLabelled } from "../parts.js";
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

function usedControls({ model, concept, draft, edits, heirs }, { slot }) {
  const key = (name) => ({ "data-key": `${name} ${slot}` });
  if (edits.merges.has(slot)) {
    const endsIt = (edit) =>
      edit.kind === "endSlot" && edit.concept === concept.id && edit.slot === slot;
    return button("Keep", () => draft.undo(endsIt), key("fate"), ".small");
  }
  const others = concept.slots.filter(
    (each) => each.slot !== slot && !each.free && !each.forbidden && !edits.merges.has(each.slot),
  );
  const heir = choice(
    others.map((each) => [each.slot, `into ${slotText(each)}`]),
    heirs.get(slot),
    (value) => heirs.set(slot, value),
    { "aria-label": "Slot to merge into", ...key("heir") },
  );
  const end = (into) => draft.add({ kind: "endSlot", concept: concept.id, slot, heir: into });
  return [
    button("Name", () => editName(model, concept.id, slot), key("name"), ".small"),
    others.length > 0 && [
      h(
        "span.joined",
        button("Merge", () => end(Number(heir.value)), key("fate"), ".small"),
        heir,
      ),
      button("Retire", () => end(null), key("fate"), ".small"),
    ],
  ];
}

function freeControls({ concept, draft }, { slot }) {
  const [nameKey, splitKey] = [`value ${concept.id} ${slot}`, `split ${concept.id} ${slot}`];
  const split = Boolean(draft.typed[splitKey]);
  const onchange = () => {
    draft.type(splitKey, !split);
    changed("draft");
  };
  return [
    h("input.small", {
      value: split ? "" : draft.typed[nameKey],
      disabled: split,
      maxlength: 80,
      placeholder: "Name of the new value",
      "aria-label": "Name of the new value",
      "data-key": nameKey,
      oninput: (event) => draft.type(nameKey, typedName(event.target)),
    }),
    h(
      "label.inline",
      h("input", { type: "checkbox", checked: split, onchange, "data-key": splitKey }),
      "Not new: split from a slot",
    ),
  ];
}

function fateText({ concept, edits }, slot) {
  const heir = edits.merges.get(slot.slot);
  return heir === null ? "to be retired" : `to be merged into ${slotText(concept.slots[heir])}`;
}

export function slotRow(board, slot, cases, prototype) {
  const free = slot.free;
  const ends = board.edits.merges.has(slot.slot);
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
  const here = new Set(cases.map(({ sha256 }) => sha256));
  const away = [...board.edits.moves].filter(
    ([digest, to]) => to === slot.slot && !here.has(digest),
  ).length;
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
          hint(
            about,
            cases.length > 0 && ` · ${count(cases.length, "image")} of yours`,
            away > 0 && ` · ${count(away, "image")} moved here earlier`,
          ),
        ),
        h(
          "div.actions",
          free ? cases.length + away > 0 && freeControls(board, slot) : usedControls(board, slot),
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
