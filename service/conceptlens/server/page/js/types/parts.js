// A concept that covers some of the image, or is absent. See continuous.js for what each export is.

import { conceptWeights } from "../concepts/weights.js";
import { drawn } from "../pictures.js";

export { sliderScale, valueName, valueNames, valueOf } from "./continuous.js";

export const words = {
  sweep: "from none of it to much",
  sweepOfImage: "This image, repainted from none of the concept to much of it.",
  lowest: "Least of it in yours",
  highest: "Most of it in yours",
  baseline: "The baseline is the logit with no concept present",
};

export const bearsOn = (concept, label) => concept.weights[label.name] > 0;

export const isPresent = (value) => value > 0;

/** The share of the image that the concept covers. */
export function valueText(concept, value) {
  if (!isPresent(value)) return "absent";
  const share = value * (value + 2 * Math.sqrt(concept.share_offset));
  return share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export const level = (concept, value) =>
  isPresent(value) ? `${valueText(concept, value)} of the image` : "absent";

export const inThisImage = (concept, value) =>
  isPresent(value) ? `It covers ${level(concept, value)}. ` : "It is absent from this image. ";

export const hasRegions = true;

/** The activation of a concept that covers that share of the image. */
export const activationOf = ({ share_offset: offset }, share) =>
  Math.sqrt(share + offset) - Math.sqrt(offset);

export const typicalPicture = (model, concept, value, signal) =>
  drawn(model, ["concepts", concept.id, "prototype"], {}, `Prototype of ${concept.name}`, signal);

export const weightsView = (model, concept) =>
  conceptWeights(model, concept, "The change of the logit for one unit of activation.");
