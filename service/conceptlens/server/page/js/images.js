// The user's images. An image with what one model says about it is a case.

import { addressed, viewAddress } from "./address.js";
import { getFromModel, postJson } from "./api.js";
import { labelText } from "./format.js";
import { pngUrl } from "./pictures.js";
import { changed, modelKey, state } from "./state.js";

const THUMBNAIL_SIDE = 160;
const MOST_READERS = 2; // so that a large drop leaves room for what the user asks meanwhile
const LEAST_REDRAW_MS = 100;
const REDRAW_MS_PER_IMAGE = 0.5; // a redraw takes longer the more images there are

let readers = 0;
let redraw = null;

/** A sample's key is this and its label. */
export const SAMPLE = "sample:";

/** It is the same when the file is added again, and doesn't show the name in an address. */
function keyOf(file, path) {
  let hash = 0n;
  for (const character of `${file.size} ${path}`)
    hash = BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
  return (hash ^ (hash >> 32n)).toString(16).padStart(16, "0");
}

/** `found` are files with their paths. `origin` is file, pasted or sample. */
export function addImages(found, origin) {
  const added = found.map(({ file, path, key }) => ({
    file,
    name: path,
    key: key ?? keyOf(file, path),
    origin,
    drawnBy: origin === "sample" && modelKey(state.model),
    cases: new Map(),
    removal: new AbortController(),
  }));
  if (!added.length) return;
  state.images = state.images.concat(added);
  state.chosen = added.find(({ key }) => key === addressed().item) ?? added[0];
  changed("images", "chosen");
  readAll();
}

export async function addSample(model, label) {
  const key = SAMPLE + (label ?? "");
  const present = () => state.images.find((image) => image.key === key);
  if (!present()) {
    const path = `Sample: ${label ? labelText(label) : "typical image"}`;
    const response = await getFromModel(model, ["sample"], { label, caption: false });
    const file = new File([await response.blob()], path);
    if (model === state.model && !present()) addImages([{ file, path, key }], "sample");
  } else openCase(present());
}

/** A sample means nothing to another model. */
export function dropOthersSamples(model) {
  const others = state.images.filter(({ drawnBy }) => drawnBy && drawnBy !== modelKey(model));
  if (others.includes(state.chosen)) state.chosen = null;
  if (others.length) removeImages(others);
}

/** The feedback keeps its boxes and moves: it knows an image by its digest, and not by the tray. */
export function removeImages(images) {
  const place = state.images.indexOf(state.chosen);
  const removed = new Set(images);
  state.images = state.images.filter((image) => !removed.has(image));
  for (const image of removed) image.removal.abort();
  changed("images");
  if (!removed.has(state.chosen)) return;
  state.chosen = state.images[place] ?? state.images.at(-1) ?? null;
  changed("chosen");
}

export const caseAddress = (model, image) => viewAddress(model, "case", image?.key ?? "start");

/** With null, it opens the samples. */
export function openCase(image) {
  state.chosen = image;
  changed("chosen");
  location.hash = caseAddress(state.model, image);
}

/** The case as far as it has got: with a `prediction`, with an `error`, or with neither yet. */
export const caseSoFar = (image, model) => image.cases.get(modelKey(model)) ?? {};

export const ownImages = () => state.images.filter((image) => image.origin !== "sample");

/** The cases of the user's own images that the model could read. */
export const ownCases = (model) =>
  ownImages()
    .map((image) => caseSoFar(image, model))
    .filter((each) => each.prediction);

/** Resolves to the case. Asks the server once, and again only after an error. */
export function readCase(image, model) {
  let found = caseSoFar(image, model);
  if (!found.done || found.error) {
    found = { image, names: namesOf(model) };
    image.cases.set(modelKey(model), found);
    found.done = read(found, model).finally(redrawSoon);
  }
  return found.done;
}

const namesOf = ({ concepts }) =>
  concepts.flatMap((concept) => [concept, ...(concept.slots ?? [])].map(({ etag }) => etag)).join();

/** Resolves to the case, predicted again if a concept has been named since. */
export async function withCurrentNames(found, model, signal) {
  const names = namesOf(model);
  if (found.names === names) return found;
  const prediction = await postJson("predict", model, found.image, {}, signal);
  return Object.assign(found, { prediction, names });
}

async function read(found, model) {
  const ask = (route, query) =>
    postJson(route, model, found.image, query, found.image.removal.signal);
  try {
    const prediction = await ask("predict");
    const { png, sha256 } = await ask("preview", { size: THUMBNAIL_SIDE });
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
