// Feedback is a list of edits, kept in the browser. The rules are what comes of replaying it, so
// taking an edit out gives back exactly what was there. See docs/formats.md for the rules.

import { changed, modelKey } from "./state.js";

const STORED_AS = "conceptlens.feedback.";
const FORMAT = 1;

/** Each value of the map, with the keys that have it. */
const grouped = (map) => [...Map.groupBy(map.keys(), (key) => map.get(key))];

/** Of concepts, or of one concept's slots: from each that goes, to its heir or to null. */
class MergeMap extends Map {
  /** What was bound for it follows. */
  end(gone, heir) {
    for (const [other, to] of this) if (to === gone) this.set(other, heir);
    this.set(gone, heir);
  }

  /** `retire` makes the rule for one that goes, and `merge` for an heir and those that join it. */
  rules(retire, merge) {
    return grouped(this).flatMap(([heir, gone]) =>
      heir === null ? gone.map(retire) : merge([heir, ...gone]),
    );
  }
}

/** What is to change about one concept's slots. */
class SlotChanges {
  /** From an image's digest to its slot. */
  moves = new Map();
  merges = new MergeMap();

  slotOf(digest, predicted) {
    return this.moves.get(digest) ?? this.merges.get(predicted) ?? predicted;
  }

  end(slot, heir) {
    this.merges.end(slot, heir);
    for (const [digest, to] of this.moves) {
      if (to === slot && heir === null) this.moves.delete(digest);
      else if (to === slot) this.moves.set(digest, heir);
    }
  }
}

/** What a list of edits comes to. */
class Changes {
  concepts = new MergeMap();
  /** From a new concept's name to its boxes. */
  boxes = new Map();
  #slots = new Map();

  constructor(edits) {
    for (const edit of edits) this[edit.kind](edit);
  }

  slots(concept) {
    if (!this.#slots.has(concept)) this.#slots.set(concept, new SlotChanges());
    return this.#slots.get(concept);
  }

  // One method for each kind of edit.

  endConcept({ concept, heir }) {
    this.concepts.end(concept, heir);
  }

  box({ name, images: [image], box }) {
    this.boxes.set(name, [...(this.boxes.get(name) ?? []), { image, box }]);
  }

  endSlot({ concept, slot, heir }) {
    this.slots(concept).end(slot, heir);
  }

  move({ concept, slot, images }) {
    for (const digest of images) this.slots(concept).moves.set(digest, slot);
  }

  putBack({ concept, images }) {
    for (const digest of images) this.slots(concept).moves.delete(digest);
  }
}

class Draft {
  /** The edits as they were before each undo. */
  #undone = [];

  constructor(model) {
    this.model = model;
    this.key = STORED_AS + modelKey(model);
    this.load();
  }

  load() {
    const { edits = [], typed = {} } = JSON.parse(localStorage.getItem(this.key)) ?? {};
    this.edits = edits;
    this.#undone = [];
    /** By a key of the view's choosing, what was typed or chosen beside the edits. */
    this.typed = typed;
    this.changes = new Changes(edits);
  }

  #store() {
    const { edits, typed } = this;
    if (!edits.length && !Object.keys(typed).length) localStorage.removeItem(this.key);
    else localStorage.setItem(this.key, JSON.stringify({ format: FORMAT, edits, typed }));
  }

  replace(edits) {
    this.edits = edits;
    this.changes = new Changes(edits);
    this.#store();
    changed("draft");
  }

  add(edit) {
    this.#undone = [];
    this.replace([...this.edits, edit]);
  }

  /** Takes out the edits for which that is true. */
  undo(isMeant) {
    this.#undone.push(this.edits);
    this.replace(this.edits.filter((edit) => !isMeant(edit)));
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  redo() {
    this.replace(this.#undone.pop());
  }

  renamePart(old, name) {
    const renamed = (edits) =>
      edits.map((edit) => (edit.kind === "box" && edit.name === old ? { ...edit, name } : edit));
    this.#undone = this.#undone.map(renamed);
    this.replace(renamed(this.edits));
  }

  type(key, value) {
    this.typed[key] = value;
    this.#store();
    changed("wording");
  }

  #slotRules({ id: concept, slots }) {
    const { merges, moves } = this.changes.slots(concept);
    const moved = grouped(moves).map(([slot, images]) => {
      const isNew = slots[slot].free && !this.typed[`split ${concept} ${slot}`];
      const name = (isNew && this.typed[`value ${concept} ${slot}`]?.trim()) || undefined;
      return { rule: isNew ? "new_value" : "assign", concept, slot, name, images };
    });
    const forbid = (slot) => ({ rule: "forbid", concept, slot });
    return [...merges.rules(forbid, (slots) => ({ rule: "merge", concept, slots })), ...moved];
  }

  rules() {
    return [
      ...this.changes.concepts.rules(
        (concept) => ({ rule: "retire", concept }),
        (concepts) => ({ rule: "merge_concepts", concepts }),
      ),
      ...[...this.changes.boxes].map(([name, boxes]) => ({ rule: "new_part", name, boxes })),
      ...this.model.concepts.flatMap((concept) => this.#slotRules(concept)),
    ];
  }

  fileText() {
    const feedback = { format: 1, model: this.model.version, rules: this.rules() };
    return `${JSON.stringify(feedback, null, 1)}\n`;
  }
}

const drafts = new Map();

export function draftFor(model) {
  if (!drafts.has(modelKey(model))) drafts.set(modelKey(model), new Draft({ ...model }));
  return drafts.get(modelKey(model));
}

// Another tab has edited.
addEventListener("storage", () => {
  for (const draft of drafts.values()) draft.load();
  changed("draft");
});
