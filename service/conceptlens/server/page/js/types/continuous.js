// A concept that is a number, in standard deviations from the training mean.

import { getFromModel } from "../api.js";
import { conceptWeights } from "../concepts/weights.js";
import { signed } from "../format.js";
import { loaded } from "../parts.js";
import { picture, pngUrl } from "../pictures.js";

const USUAL_WITHIN = 0.5; // standard deviations
const SLIDER_STEPS = 100;

export const words = {
  sweep: "from low to high",
  sweepOfImage: "This image, from the low end of the concept to the high end.",
  lowest: "Your lowest",
  highest: "Your highest",
  baseline: "The baseline is the training mean",
};

export const valueOf = (result) => result.activation;

/** False if the concept has no say in that label, whatever the image. */
export const bearsOn = () => true;

/** A measured concept's value is given in its own units. */
export function valueText({ scale }, value) {
  if (!scale) return `${value < 0 ? "low" : "high"} ${signed(value)}`;
  return `${Number((scale[0] + scale[1] * value).toPrecision(4))}`.replace("-", "−");
}

/** The named thing that a value stands for, if there is one. */
export const valueName = () => null;

export const valueNames = () => [];

/** Without this, a concept that counts by its absence would read as if it were there. */
export function level(concept, value) {
  let word = value < 0 ? "low" : "high";
  if (Math.abs(value) < USUAL_WITHIN) word = "about average";
  return `${word} here (${concept.scale ? valueText(concept, value) : signed(value)})`;
}

export function inThisImage(concept, value) {
  const text = `In this image it is ${value < 0 ? "low" : "high"}: ${signed(value)} standard deviations from the training mean. `;
  if (!concept.scale) return text;
  return `${text}The model estimates its value at ${valueText(concept, value)}. `;
}

export const isPresent = () => true;

/** Whether it lies in regions that can be outlined, merged with another's, and taught by boxes. */
export const hasRegions = false;

/** The model's own picture of such a value. */
export const typicalPicture = (model, concept, value, signal) =>
  loaded("Drawing", async () => {
    const query = { format: "json", steps: 2, size: 192, caption: false };
    const response = await getFromModel(
      model,
      ["concepts", concept.id, "traversal"],
      query,
      signal,
    );
    const [low, high] = (await response.json()).concepts[0].frames;
    return picture(
      pngUrl((value < 0 ? low : high).png),
      `A typical image, ${level(concept, value)}`,
    );
  });

/** A slider's positions, and the way between a position and a value. */
export function sliderScale({ range: [low, high] }) {
  const steps = SLIDER_STEPS;
  return {
    steps,
    valueAt: (step) => low + ((high - low) * step) / steps,
    stepOf: (value) => Math.min(Math.max((steps * (value - low)) / (high - low), 0), steps),
  };
}

export const weightsView = (model, concept) =>
  conceptWeights(model, concept, "The change of the logit for one standard deviation.");
