// One concept's slots with the user's images sorted into them, and the tools that move images.

import { usedSlots } from "../concepts/weights.js";
import { fill, h } from "../dom.js";
import { draftFor } from "../draft.js";
import { slotText } from "../format.js";
import { ownCases } from "../images.js";
import { button } from "../parts.js";
import { drawn } from "../pictures.js";
import { changed, watch } from "../state.js";
import { slotRow } from "./slot.js";

function toolbar({ draft, concept, edits, selected, moveSelected }, cases, targets, chosen) {
  const unfamiliar = cases.filter((found) => found.prediction.familiar === false);
  const select = (some) => () => {
    selected.clear();
    for (const found of some) selected.add(found.sha256);
    changed("selection");
  };
  const putBack = () => {
    const images = [...selected].filter((digest) => edits.moves.has(digest));
    selected.clear();
    if (images.length) draft.add({ kind: "putBack", concept: concept.id, images });
  };
  const option = (slot) =>
    h(
      "option",
      { value: slot.slot, selected: `${slot.slot}` === chosen },
      slot.free ? `free slot ${slot.slot}` : slotText(slot),
    );
  const target = h(
    "select.small",
    { "aria-label": "Slot to move to", "data-key": "target" },
    targets.map(option),
  );
  return [
    h(
      "div.actions",
      button(
        `Select unfamiliar (${unfamiliar.length})`,
        select(unfamiliar),
        { disabled: !unfamiliar.length, "data-key": "unfamiliar" },
        ".small",
      ),
      button("Select all", select(cases), { "data-key": "all" }, ".quiet.small"),
      button("Select none", select([]), { "data-key": "none" }, ".quiet.small"),
    ),
    h(
      "div.actions",
      h("label.inline", h("span", { role: "status" }, `Move ${selected.size} selected to`), target),
      button(
        "Move",
        () => moveSelected(Number(target.value)),
        { "aria-disabled": !selected.size, "data-key": "move" },
        ".primary.small",
      ),
      button(
        "Put back",
        putBack,
        {
          "aria-disabled": ![...selected].some((digest) => edits.moves.has(digest)),
          "data-key": "back",
        },
        ".small",
      ),
    ),
  ];
}

export function slotBoard(model, concept, signal) {
  const draft = draftFor(model);
  const selected = new Set();
  const result = (found) => found.prediction.concepts.find(({ id }) => id === concept.id);
  const predictedSlot = (found) => result(found).slot;
  const moveSelected = (slot) => {
    const images = [...selected];
    selected.clear();
    if (images.length) draft.add({ kind: "move", concept: concept.id, slot, images });
  };
  /** From a slot to the one that is chosen beside its Merge button. */
  const heirs = new Map();

  const prototypes = concept.slots.map(
    (slot) =>
      concept.can_be_drawn &&
      usedSlots(concept).includes(slot) &&
      drawn(
        model,
        ["concepts", concept.id, "slots", slot.slot],
        {},
        `Prototype of slot ${slot.slot}`,
        signal,
      ),
  );
  const [tools, rows] = [h("div.toolbar.spread"), h("div.stack.tight")];

  const show = () => {
    const edits = draft.changes.slots(concept.id);
    const board = { model, concept, draft, edits, selected, heirs, predictedSlot, moveSelected };
    // Copies of one file are one image to `revise`.
    const distinct = new Map(ownCases(model).map((found) => [found.sha256, found]));
    for (const digest of selected) if (!distinct.has(digest)) selected.delete(digest);
    const cases = [...distinct.values()].sort(
      (a, b) => result(b).activation - result(a).activation,
    );
    const within = (slot) =>
      cases.filter((found) => edits.slotOf(found.sha256, predictedSlot(found)) === slot.slot);
    const nextFree = concept.slots.find((slot) => slot.free && !within(slot).length);
    const slots = concept.slots
      .filter((slot) => !slot.forbidden && (!slot.free || slot === nextFree || within(slot).length))
      .sort((a, b) => a.free - b.free);
    tools.hidden = !cases.length;
    fill(
      tools,
      toolbar(
        board,
        cases,
        slots.filter((slot) => !edits.merges.has(slot.slot)),
        tools.querySelector("select")?.value,
      ),
    );
    fill(
      rows,
      slots.map((slot) => slotRow(board, slot, within(slot), prototypes[slot.slot])),
    );
  };
  watch(["images", "draft", "names", "selection"], show, signal);
  return [tools, rows];
}
