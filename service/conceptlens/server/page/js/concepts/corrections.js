// The controls that retire a concept or merge it into another.

import { h } from "../dom.js";
import { draftFor } from "../draft.js";
import { button, choice } from "../parts.js";
import { typeOf } from "../types/index.js";

export function fateTag(model, concept) {
  const heir = draftFor(model).changes.concepts.get(concept.id);
  if (heir === undefined) return null;
  return [" ", h("span.tag.alert", heir === null ? "to be retired" : `to be merged into ${heir}`)];
}

export function corrections(model, concept) {
  const draft = draftFor(model);
  const merges = draft.changes.concepts;
  const key = { "data-key": "fate" };
  if (merges.has(concept.id)) {
    const endsIt = (edit) => edit.kind === "endConcept" && edit.concept === concept.id;
    const toFeedback = () => document.querySelector(".feedback .primary").focus();
    return [
      button("Keep", () => draft.undo(endsIt), key, ".small"),
      button("Go to feedback", toFeedback, {}, ".primary.small"),
    ];
  }
  const end = (heir) => draft.add({ kind: "endConcept", concept: concept.id, heir });
  const others = model.concepts.filter(({ id }) => id !== concept.id && !merges.has(id));
  const title = others.length
    ? "Have the revised model decide without it."
    : "A model needs one concept.";
  const heirKey = `heir ${concept.id}`;
  const heir = choice(
    others.map(({ id, name }) => [id, `into ${id} ${name}`]),
    draft.typed[heirKey],
    (value) => draft.type(heirKey, value),
    { "aria-label": "Concept to merge into", "data-key": "heir" },
  );
  return [
    typeOf(concept).hasRegions &&
      others.length > 0 &&
      h(
        "span.joined",
        button("Merge", () => end(heir.value), key, ".small"),
        heir,
      ),
    button("Retire", () => end(null), { disabled: !others.length, title, ...key }, ".small"),
  ];
}
