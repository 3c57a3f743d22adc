// The user's images. An image with what one model says about it is a case.

import { get, modelPath, postJson } from "./api.js";
import { labelText } from "./format.js";
import { pngUrl } from "./pictures.js";
import { changed, modelKey, state, viewAddress } from "./state.js";

const THUMBNAIL_SIDE = 160;
const MOST_READERS = 2; // so that a large drop leaves room for what the user asks meanwhile
const LEAST_REDRAW_MS = 100;
const REDRAW_MS_PER_IMAGE = 4; // a redraw takes longer the more images there are

let readers = 0;
let redraw = null;

/** `origin` is file, pasted or sample. */
export function addImages(files, origin) {
  const added = [...files].map((file) => ({ file, name: file.name, origin, cases: new Map() }));
  if (!added.length) return;
  state.images.push(...added);
  state.chosen = added[0];
  changed("images", "chosen");
  readAll();
}

export async function addSample(model, label) {
  const response = await get(modelPath(model, "sample"), { label, caption: false });
  const name = `Sample: ${label ? labelText(label) : "typical image"}`;
  addImages([new File([await response.blob()], name)], "sample");
}

export function removeImages(images) {
  const place = state.images.indexOf(state.chosen);
  state.images = state.images.filter((image) => !images.includes(image));
  changed("images");
  if (!images.includes(state.chosen)) return;
  state.chosen = state.images[place] ?? state.images.at(-1) ?? null;
  changed("chosen");
}

export function openCase(image) {
  state.chosen = image;
  changed("chosen");
  location.hash = viewAddress(state.model, "case");
}

/** The case as far as it has got: with a `prediction`, with an `error`, or with neither yet. */
export const caseSoFar = (image, model) => image.cases.get(modelKey(model)) ?? {};

/** The cases of the user's own images that the model could read. */
export const ownCases = (model) =>
  state.images
    .filter((image) => image.origin !== "sample")
    .map((image) => caseSoFar(image, model))
    .filter((each) => each.prediction);

/** Resolves to the case. Asks the server once, and again only after an error. */
export function readCase(image, model) {
  let found = caseSoFar(image, model);
  if (!found.done || found.error) {
    found = { image, values: new Map() };
    image.cases.set(modelKey(model), found);
    found.done = read(found, model).finally(redrawSoon);
  }
  return found.done;
}

async function read(found, model) {
  try {
    const prediction = await postJson("predict", model, found.image);
    const { png, sha256 } = await postJson("preview", model, found.image, { size: THUMBNAIL_SIDE });
    return Object.assign(found, { prediction, sha256, thumbnail: pngUrl(png) });
  } catch (error) {
    found.error = error;
    throw error;
  }
}

function redrawSoon() {
  redraw ??= setTimeout(
    () => {
      redraw = null;
      changed("images");
    },
    Math.max(LEAST_REDRAW_MS, REDRAW_MS_PER_IMAGE * state.images.length),
  );
}

/** Has the current model read every image, in the background. */
export function readAll() {
  const next = () => state.images.find((image) => !caseSoFar(image, state.model).done);
  while (readers < MOST_READERS && next()) {
    readers += 1;
    const carryOn = () => {
      readers -= 1;
      readAll();
    };
    readCase(next(), state.model).then(carryOn, carryOn); // the case keeps its error
  }
}
