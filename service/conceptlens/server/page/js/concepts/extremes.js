// Of the user's own images, those that are lowest and highest on a concept.

import { h } from "../dom.js";
import { valueText } from "../format.js";
import { openCase, ownCases } from "../images.js";
import { button, cautions, hint } from "../parts.js";
import { picture } from "../pictures.js";

const AT_EACH_END = 3;

export function extremes(model, concept) {
  const result = ({ prediction }) => prediction.concepts.find(({ id }) => id === concept.id);
  const activation = (found) => result(found).activation;
  const cases = ownCases(model).sort((a, b) => activation(a) - activation(b));
  const shown = Math.min(AT_EACH_END, Math.floor(cases.length / 2));
  if (!shown) return hint("Add two or more images to see which are lowest and highest.");
  const tile = (found) =>
    button(
      [
        picture(found.thumbnail, found.image.name),
        h("span", valueText(concept, result(found).slot ?? activation(found))),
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
  const [low, high] = concept.slots
    ? ["Least like their slot", "Most like their slot"]
    : ["Your lowest", "Your highest"];
  return h("div.extremes", end(low, cases.slice(0, shown)), end(high, cases.slice(-shown)));
}
