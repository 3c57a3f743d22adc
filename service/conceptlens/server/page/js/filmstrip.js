// A traversal's frames, side by side.

import { h } from "./dom.js";
import { dagger } from "./parts.js";
import { picture, pngUrl, synthetic } from "./pictures.js";
import { typeOf, valueText } from "./types/index.js";

const LEAST_FOLLOWED = 0.5;

/** `below` adds to each frame's caption. */
export function filmstrip(concept, { frames, followed }, caption, below = () => null) {
  const tile = (frame) =>
    h(
      "li",
      picture(pngUrl(frame.png), `${concept.name} at ${valueText(concept, frame.value)}`),
      h(
        "span",
        valueText(concept, frame.value),
        dagger(typeOf(concept).valueName(concept, frame.value)),
      ),
      below(frame),
    );
  return h(
    "figure.filmstrip",
    { vars: { frames: frames.length } },
    h("ol", frames.map(tile)),
    synthetic(
      caption,
      typeOf(concept)
        .valueNames(concept)
        .some((each) => each.model_labelled) && " † is model-labelled.",
      followed < LEAST_FOLLOWED &&
        h(
          "strong",
          ` Weak pictures: the model finds only ${Math.round(100 * Math.max(followed, 0))}% of this in them.`,
        ),
    ),
  );
}
