// A concept that is one of several slots. See continuous.js for what each export is.

import { slotWeights, usedSlots } from "../concepts/weights.js";
import { slotText } from "../format.js";
import { drawn } from "../pictures.js";

export { hasRegions, isPresent } from "./continuous.js";

export const words = {
  sweep: "with each slot in turn",
  sweepOfImage: "The model's picture with each slot in turn.",
  lowest: "Least like their slot",
  highest: "Most like their slot",
  baseline: "The baseline is the training mean",
};

export const valueOf = (result) => result.slot;

export const bearsOn = () => true;

export const valueText = (concept, value) => slotText(concept.slots[value]);

export const valueName = (concept, value) => concept.slots[value];

export const valueNames = (concept) => concept.slots;

export const level = valueText;

export const inThisImage = (concept, value) => `In this image: ${valueText(concept, value)}. `;

export const typicalPicture = (model, concept, value, signal) =>
  drawn(model, ["concepts", concept.id, "slots", value], {}, `Prototype of slot ${value}`, signal);

export function sliderScale(concept) {
  const used = usedSlots(concept).map((slot) => slot.slot);
  return {
    steps: used.length - 1,
    valueAt: (step) => used[step],
    stepOf: (value) => Math.max(used.indexOf(value), 0),
  };
}

export const weightsView = (model, concept) => slotWeights(model, concept);
