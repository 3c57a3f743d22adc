// A concept's own value in one case, and its short name for a row of a chart.

import { h } from "../dom.js";

export function ownValue(found, concept) {
  const { slot, activation } = found.prediction.concepts.find(({ id }) => id === concept.id);
  return slot ?? activation;
}

/** Stands for "model-labelled" where the word doesn't fit. */
export const dagger = (named) => named.model_labelled && h("sup", { title: "model-labelled" }, "†");

export const shortName = (concept, ...below) =>
  h(
    "span.short-name",
    h("span.id", concept.id),
    h("span", concept.name === concept.id ? "unnamed" : concept.name, dagger(concept), below),
  );
