// Everything in which the types of concept differ on the page. Each type's module exports the same names.

import * as continuous from "./continuous.js";
import * as parts from "./parts.js";
import * as slots from "./slots.js";

const TYPES = { continuous, parts, slots };

export const typeOf = (concept) => TYPES[concept.type];

/** A concept's value as a reader sees it. */
export const valueText = (concept, value) => typeOf(concept).valueText(concept, value);

/** The concept's part of a prediction. */
export const resultOf = (prediction, concept) =>
  prediction.concepts.find(({ id }) => id === concept.id);

/** The number by which the concept is set, as it is in one case. */
export const ownValue = (found, concept) =>
  typeOf(concept).valueOf(resultOf(found.prediction, concept));
