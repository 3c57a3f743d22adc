// Of the user's own images, those that are lowest and highest on a concept.

import { h } from "../dom.js";
import { openCase, ownCases } from "../images.js";
import { button, cautions, hint } from "../parts.js";
import { picture } from "../pictures.js";
import { ownValue, resultOf, typeOf, valueText } from "../types/index.js";

const AT_EACH_END = 3;

export function extremes(model, concept) {
  const activation = (found) => resultOf(found.prediction, concept).activation;
  const cases = ownCases(model).sort((a, b) => activation(a) - activation(b));
  const shown = Math.min(AT_EACH_END, Math.floor(cases.length / 2));
  if (!shown) return hint("Add two or more images to see which are lowest and highest.");
  const tile = (found) =>
    button(
      [
        picture(found.thumbnail, found.image.name),
        h("span", valueText(concept, ownValue(found, concept))),
        cautions(found.prediction),
      ],
      () => openCase(found.image),
      { title: found.image.name },
      ".tile",
    );
  const end = (title, some) =>
    h(
      "div",
      { role: "group", "aria-label": title },
      h("h3", title),
      h("div.tiles", some.map(tile)),
    );
  const { lowest: low, highest: high } = typeOf(concept).words;
  return h("div.extremes", end(low, cases.slice(0, shown)), end(high, cases.slice(-shown)));
}
