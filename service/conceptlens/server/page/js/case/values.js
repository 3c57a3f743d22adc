// A concept's short name for a row of a chart.

import { h } from "../dom.js";

/** Stands for "model-labelled" where the word doesn't fit. */
export const dagger = (named) => named?.model_labelled && h("sup", { title: "model-labelled" }, "†");

export const shortName = (concept, ...below) =>
  h(
    "span.short-name",
    h("span.id", concept.id),
    h("span", concept.name === concept.id ? "unnamed" : concept.name, dagger(concept), below),
  );
