// Pictures. They are fetched rather than linked to, because a link can't carry the API key.

import { get, modelPath } from "./api.js";
import { h } from "./dom.js";
import { loaded, modelLabelled } from "./parts.js";
import { typeOf, valueText } from "./types/index.js";

export const pngUrl = (base64) => `data:image/png;base64,${base64}`;

export async function pictureUrl(response) {
  const reader = new FileReader();
  reader.readAsDataURL(await response.blob());
  await new Promise((done) => reader.addEventListener("loadend", done));
  return reader.result;
}

export const picture = (src, alt) => h("img.picture", { src, alt, draggable: "false" });

/** The caption that goes with every drawn or altered picture. */
export const synthetic = (...text) =>
  h("figcaption", h("strong.synthetic", "SYNTHETIC"), " ", text);

/** A picture that the model draws by itself: a sample or a prototype. */
export const drawn = (model, path, query, alt, signal) =>
  loaded("Drawing", async () => {
    const response = await get(
      modelPath(model, ...path),
      { size: 192, caption: false, ...query },
      signal,
    );
    return picture(await pictureUrl(response), alt);
  });

const LEAST_FOLLOWED = 0.5;

/** A traversal's frames side by side. `below` adds to each frame's caption. */
export function filmstrip(concept, { frames, followed }, caption, below = () => null) {
  const tile = (frame) =>
    h(
      "li",
      picture(pngUrl(frame.png), `${concept.name} at ${valueText(concept, frame.value)}`),
      h("span", valueText(concept, frame.value)),
      typeOf(concept).valueName(concept, frame.value)?.model_labelled && modelLabelled(),
      below(frame),
    );
  return h(
    "figure.filmstrip",
    { vars: { frames: frames.length } },
    h("ol", frames.map(tile)),
    synthetic(
      caption,
      followed < LEAST_FOLLOWED &&
        h(
          "strong",
          ` Weak pictures: the model finds only ${Math.round(100 * Math.max(followed, 0))}% of this in them.`,
        ),
    ),
  );
}

/** The real patches that the bundle holds of a concept. */
export const examples = (model, concept, signal) =>
  h(
    "div.examples",
    h("h3", "Examples from training"),
    loaded("Loading the examples", async () => {
      const response = await get(modelPath(model, "concepts", concept.id, "examples"), {}, signal);
      return h("img", { src: await pictureUrl(response), alt: `Real patches of ${concept.name}` });
    }),
  );
