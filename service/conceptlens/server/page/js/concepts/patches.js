// A part as it looks: the bundle's pictures of it, and its best patches among the user's images.

import { postJson } from "../api.js";
import { fill, h } from "../dom.js";
import { openCase, ownCases } from "../images.js";
import { button, hint, loaded } from "../parts.js";
import { patch, preview } from "../pictures.js";
import { watch } from "../state.js";
import { ownValue, valueText } from "../types/index.js";
import { inImage, peak } from "../viewer/cells.js";

const MOST_PATCHES = 6;
const PREVIEW_SIDE = 480;

async function bestPatch(model, found, concept, signal) {
  const query = { concept: concept.id, format: "json" };
  const [decoded, { cells, region }] = await Promise.all([
    preview(model, found.image, PREVIEW_SIDE, signal),
    postJson("locate", model, found.image, query, signal),
  ]);
  return patch(decoded, inImage(region, peak(cells)), found.image.name);
}

export function ownPatches(model, concept, signal) {
  const place = h("div", { role: "group", "aria-label": "In your images" });
  const tiles = new WeakMap();
  const tile = (found) => {
    if (!tiles.has(found)) {
      const content = [
        loaded("", () => bestPatch(model, found, concept, signal)),
        h("span", valueText(concept, ownValue(found, concept))),
      ];
      tiles.set(
        found,
        button(content, () => openCase(found.image), { title: found.image.name }, ".tile"),
      );
    }
    return tiles.get(found);
  };
  const show = () => {
    const cases = ownCases(model).filter(({ prediction }) => prediction.familiar);
    const best = cases
      .filter((found) => ownValue(found, concept) > 0)
      .sort((a, b) => ownValue(b, concept) - ownValue(a, concept))
      .slice(0, MOST_PATCHES);
    const none = cases.length
      ? "None of your images has it."
      : "Add images to see real patches of it.";
    fill(
      place,
      best.length
        ? [h("h3", "In your images"), h("div.tiles.patches", best.map(tile))]
        : hint(none),
    );
  };
  watch(["images"], show, signal);
  return place;
}
