// The corrections made so far, and the feedback file that says them. No sequence of edits gives
// rules that contradict each other. See docs/revising.md for the format.

import { changed, modelKey } from "./state.js";

const NEARLY_FREE = 0.005; // the share of the training images up to which `revise` calls a slot spare

export const isFree = (slot) => slot.share <= NEARLY_FREE && !slot.forbidden;

/** Each value of the map, with the keys that have it. */
const grouped = (map) => [...Map.groupBy(map.keys(), (key) => map.get(key))];

/** What is to change about one concept's slots. */
class SlotEdits {
  /** From an image's digest to its slot. */
  moves = new Map();
  /** From a slot that goes, to the one that takes its images, or to null. */
  fates = new Map();
  /** From a free slot to the name of its new value. */
  names = new Map();
  /** Free slots for a value that the training images already have. */
  splits = new Set();

  slotOf(digest, predicted) {
    return this.moves.get(digest) ?? this.fates.get(predicted) ?? predicted;
  }

  /** Merges the slot into `heir`, or with null retires it. What was bound for it follows. */
  end(slot, heir) {
    for (const [other, to] of this.fates) if (to === slot) this.fates.set(other, heir);
    for (const [digest, to] of this.moves) {
      if (to === slot && heir === null) this.moves.delete(digest);
      else if (to === slot) this.moves.set(digest, heir);
    }
    this.fates.set(slot, heir);
  }

  entries({ id: concept, slots }) {
    const forget = (map, keys) => () => keys.forEach((key) => map.delete(key));
    const ended = grouped(this.fates).flatMap(([heir, gone]) =>
      heir === null
        ? gone.map((slot) => ({
            rule: { rule: "forbid", concept, slot },
            undo: forget(this.fates, [slot]),
          }))
        : {
            rule: { rule: "merge", concept, slots: [heir, ...gone] },
            undo: forget(this.fates, gone),
          },
    );
    const moved = grouped(this.moves).map(([slot, images]) => {
      const isNew = isFree(slots[slot]) && !this.splits.has(slot);
      const name = (isNew && this.names.get(slot)?.trim()) || undefined;
      return {
        rule: { rule: isNew ? "new_value" : "assign", concept, slot, name, images },
        undo: forget(this.moves, images),
      };
    });
    return [...ended, ...moved];
  }
}

class Draft {
  retired = new Set();
  #edits = new Map();
  #downloaded = null;

  constructor(model) {
    this.model = model;
  }

  slotEdits(concept) {
    if (!this.#edits.has(concept.id)) this.#edits.set(concept.id, new SlotEdits());
    return this.#edits.get(concept.id);
  }

  /** Each rule, with the function that takes it back. */
  entries() {
    return [
      ...[...this.retired].map((concept) => ({
        rule: { rule: "retire", concept },
        undo: () => this.retired.delete(concept),
      })),
      ...this.model.concepts.flatMap((concept) => this.slotEdits(concept).entries(concept)),
    ];
  }

  #json() {
    const rules = this.entries().map(({ rule }) => rule);
    return `${JSON.stringify({ format: 1, model: this.model.version, rules }, null, 1)}\n`;
  }

  takeFile() {
    this.#downloaded = this.#json();
    return new Blob([this.#downloaded], { type: "application/json" });
  }

  get unsaved() {
    return this.entries().length > 0 && this.#json() !== this.#downloaded;
  }
}

const drafts = new Map();

export function draftFor(model) {
  if (!drafts.has(modelKey(model))) drafts.set(modelKey(model), new Draft({ ...model }));
  return drafts.get(modelKey(model));
}

/** An event handler that makes the edit, and has the views follow. */
export const editing = (edit) => (event) => {
  edit(event);
  changed("draft");
};

addEventListener("beforeunload", (event) => {
  if ([...drafts.values()].some((draft) => draft.unsaved)) event.preventDefault();
});
