// A supervised concept whose value is one of an expert's words. See continuous.js for each export.

import { valueWeights } from "../concepts/weights.js";

export { bearsOn, hasRegions, valueName, valueNames } from "./continuous.js";

export const words = {
  baseline: "The baseline is the logit for the usual values",
};

/** It is null where the model finds nothing to describe. */
export const valueOf = (result) => result.value ?? null;

export const isPresent = (value) => value !== null;

export const valueText = (concept, value) => value ?? "not described";

export const level = valueText;

export const weightsView = valueWeights;
