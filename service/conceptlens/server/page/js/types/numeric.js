// A supervised concept that is a number in its column's units. See continuous.js for each export.

import { conceptWeights } from "../concepts/weights.js";
import { valueText, words as continuousWords } from "./continuous.js";

export {
  bearsOn,
  hasRegions,
  isPresent,
  valueName,
  valueNames,
  valueOf,
  valueText,
} from "./continuous.js";

export const words = {
  ...continuousWords,
  baseline: "The baseline is the logit for the usual values",
};

export const level = valueText;

export const weightsView = (model, concept) =>
  conceptWeights(model, concept, "The change of the logit for one unit more.");
