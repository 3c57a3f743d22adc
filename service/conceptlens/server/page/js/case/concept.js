// The chosen concept in this image: where it lies, and its traversal.

import { postJson } from "../api.js";
import { fill, h } from "../dom.js";
import { labelText, percent } from "../format.js";
import { conceptName, hint, loaded } from "../parts.js";
import { examples, filmstrip, picture, synthetic } from "../pictures.js";
import { watch, watchAnew } from "../state.js";
import { ownValue, typeOf } from "../types/index.js";

// As in the server's own maps.
const RAISES = [230, 97, 1];
const LOWERS = [5, 113, 176];

const MAP_SIDE = 256; // enlarged here, because a printer would show blocks

function evidenceMap(concept, { cells, region }, preview) {
  const values = cells.flat();
  const full = Math.max(typeOf(concept).leastFullColour, ...values.map(Math.abs));
  const pixels = values.flatMap((value) => [
    ...(value > 0 ? RAISES : LOWERS),
    (204 * Math.abs(value)) / full,
  ]);
  const small = h("canvas", { width: cells[0].length, height: cells.length });
  small
    .getContext("2d")
    .putImageData(new ImageData(Uint8ClampedArray.from(pixels), small.width), 0, 0);
  const canvas = h("canvas", { width: MAP_SIDE, height: MAP_SIDE });
  const [left, top, right, bottom] = region.map((share) => share * MAP_SIDE);
  canvas.getContext("2d").drawImage(small, left, top, right - left, bottom - top);
  const sum = (sign) => values.reduce((total, value) => total + (sign * value > 0 ? value : 0), 0);
  const keys = typeOf(concept).mapLegend(sum(1), sum(-1));
  return h(
    "figure",
    h("div.map", picture(preview, "The image, with a map of the concept over it"), canvas),
    h("p.legend", keys.map(([look, text]) => h(`span.key.${look}`, text))),
    synthetic("A coarse map."),
  );
}

async function traversal(model, found, concept, signal) {
  const query = { concept: concept.id, format: "json", size: 224, caption: false };
  const [sweep] = (await postJson("traverse", model, found.image, query, signal)).concepts;
  const strip = h("div");
  const show = () => {
    const { label } = found;
    const how = typeOf(concept).words.sweepOfImage;
    const below = (frame) => label && h("span.hint", percent(frame.probabilities[label]));
    fill(
      strip,
      filmstrip(
        concept,
        sweep,
        label ? `${how} Below: the probability of ${labelText(label)}.` : how,
        below,
      ),
    );
  };
  watch(["label"], show, signal);
  return strip;
}

export function conceptCard(model, found, preview, signal) {
  const section = h("section.card", { "aria-label": "Chosen concept" });
  const show = (untilNext) => {
    const concept = model.concepts.find(({ id }) => id === found.concept);
    const own = ownValue(found, concept);
    const locate = async () => {
      const query = { concept: concept.id, format: "json" };
      const evidence = await postJson("locate", model, found.image, query, untilNext);
      return evidenceMap(concept, evidence, preview);
    };
    const mapped = model.capabilities.includes("locate");
    fill(
      section,
      h("h2", conceptName(concept)),
      hint(typeOf(concept).inThisImage(concept, own), concept.note),
      h(
        "div.concept-pictures",
        mapped && h("div.where", h("h3", "Where it lies"), loaded("Locating", locate)),
        model.capabilities.includes("traverse") &&
          h(
            "div",
            h("h3", "Traversal"),
            loaded("Drawing", () => traversal(model, found, concept, untilNext)),
          ),
        model.capabilities.includes("examples") && examples(model, concept, untilNext),
      ),
      !mapped &&
        hint("This model's concepts aren't sums over regions, so it has no map of where one lies."),
    );
  };
  watchAnew(["concept"], show, signal);
  return section;
}
