// A supervised concept whose value is one of an expert's words. See continuous.js for each export.

import { valueWeights } from "../concepts/weights.js";

export { bearsOn, hasRegions, valueName, valueNames } from "./continuous.js";

export const words = {
  lowest: "Where it is least sure",
  highest: "Where it is surest",
  baseline: "The baseline is the logit for the usual values",
};

/** It is null where the model finds nothing to describe. */
export const valueOf = (result) => result.value ?? null;

export const isPresent = (value) => value !== null;

export const valueText = (concept, value) => value ?? "not described";

export const level = valueText;

export const inThisImage = (concept, value) => `In this image: ${valueText(concept, value)}. `;

export function sliderScale({ values }) {
  const names = values.map(({ name }) => name);
  return {
    steps: names.length - 1,
    valueAt: (step) => names[step],
    stepOf: (value) => Math.max(names.indexOf(value), 0),
  };
}

export const weightsView = valueWeights;
