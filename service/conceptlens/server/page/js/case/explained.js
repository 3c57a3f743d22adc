// What is being explained in a case: a label, and the concepts that bear on it.

import { changed } from "../state.js";
import { ownValue, typeOf } from "../types/index.js";

export const explainedLabel = (found) =>
  found.prediction.labels.find(({ name }) => name === found.label);

/** Each concept that adds to the label or takes from it, with the amount: the most for it first. */
export function evidenceFor(model, found, label) {
  return model.concepts
    .map((concept) => ({ concept, amount: label.contributions[concept.id] }))
    .filter(({ concept, amount }) => amount && typeOf(concept).isPresent(ownValue(found, concept)))
    .sort((a, b) => b.amount - a.amount);
}

/** With that label comes the concept that speaks most for it. */
export function explain(model, found, name) {
  found.label = name;
  const label = explainedLabel(found) ?? found.prediction.labels[0];
  const [strongest] = label ? evidenceFor(model, found, label) : [];
  const bearing = label && model.concepts.find((each) => typeOf(each).bearsOn(each, label));
  found.concept = (strongest?.concept ?? bearing ?? model.concepts[0]).id;
  found.pointed = null;
  changed("label", "concept");
}

export function chooseConcept(found, concept) {
  found.concept = concept.id;
  changed("concept");
}

/** Attributes for a concept's row, outline or name. Pointing at one lights them all. */
export function pointable(found, concept) {
  const point = (id) => () => {
    if (found.pointed === id) return;
    found.pointed = id;
    changed("pointed");
  };
  return {
    "data-concept": concept.id,
    onpointerenter: point(concept.id),
    onpointerleave: point(null),
    onfocus: point(concept.id),
    onblur: point(null),
    onclick: () => chooseConcept(found, concept),
  };
}

export function lightPointed(within, found) {
  within.classList.toggle("pointing", Boolean(found.pointed));
  for (const each of within.querySelectorAll("[data-concept]"))
    each.classList.toggle("lit", each.dataset.concept === found.pointed);
}
