// Which image an expert describes next. The server chooses, as `conceptlens describe` does.

import { modelPath, postForJson } from "../api.js";
import { ownCases } from "../images.js";
import { isSupervised } from "../parts.js";
import { resultOf } from "../types/index.js";

const MOST_IMAGES = 5000;

const codeOf = (model, { prediction }) =>
  model.concepts.flatMap((concept) => {
    const { probabilities, activation } = resultOf(prediction, concept);
    const numbers = concept.values?.map(({ name }) => probabilities[name] ?? 0) ?? [activation];
    return numbers.map((number) => Number(number.toPrecision(4)));
  });

/** Resolves to some images that aren't done, the most worth describing first. */
export async function nextImages(model, isDone, signal) {
  const all = ownCases(model);
  const open = all.filter(({ image }) => !isDone(image));
  if (!open.length || !model.concepts.some(isSupervised)) return open.map(({ image }) => image);
  const cases = all.length > MOST_IMAGES ? open.slice(0, MOST_IMAGES) : all;
  const { order } = await postForJson(
    modelPath(model, "describe"),
    { version: model.version },
    {
      codes: cases.map((each) => codeOf(model, each)),
      described: cases.map(({ image }) => isDone(image)),
    },
    signal,
  );
  return order.map((place) => cases[place].image);
}
