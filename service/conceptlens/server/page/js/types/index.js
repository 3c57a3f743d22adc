// Everything in which the types of concept differ on the page. Each type's module exports the same
// names, but a supervised concept needs none for sliders and pictures.

import * as categorical from "./categorical.js";
import * as continuous from "./continuous.js";
import * as numeric from "./numeric.js";
import * as parts from "./parts.js";
import * as slots from "./slots.js";

const TYPES = { categorical, continuous, numeric, parts, slots };

export const typeOf = (concept) => TYPES[concept.type];

export const hasParts = (model) => model.concepts.some((each) => typeOf(each).hasRegions);

/** Whether all the maps are of parts, which are outlined and only ever speak for a label. */
export const mapsShowParts = (model) =>
  model.concepts.every((each) => !each.has_map || typeOf(each).hasRegions);

/** A concept's value as a reader sees it. */
export const valueText = (concept, value) => typeOf(concept).valueText(concept, value);

/** The concept's part of a prediction. */
export const resultOf = (prediction, concept) =>
  prediction.concepts.find(({ id }) => id === concept.id);

/** The number by which the concept is set, as it is in one case. */
export const ownValue = (found, concept) =>
  typeOf(concept).valueOf(resultOf(found.prediction, concept));
