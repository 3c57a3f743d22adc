// Everything in which the types of concept differ on the page. Each type's module exports the same names.

import * as continuous from "./continuous.js";
import * as parts from "./parts.js";
import * as slots from "./slots.js";

/** It follows from the concept's domain, so a new type with a known domain needs nothing here. */
export const typeOf = (concept) =>
  concept.slots ? slots : concept.share_offset ? parts : continuous;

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
