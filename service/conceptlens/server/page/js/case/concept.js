// The chosen concept's traversal on this image.

import { postJson } from "../api.js";
import { fill, h, whenSeen } from "../dom.js";
import { labelText, percent } from "../format.js";
import { conceptName, hint, loaded } from "../parts.js";
import { filmstrip } from "../filmstrip.js";
import { watch, watchAnew } from "../state.js";
import { ownValue, typeOf } from "../types/index.js";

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

export function conceptCard(model, found, signal) {
  const section = h("section.card.on-screen", { "aria-label": "Chosen concept" });
  const show = (untilNext) => {
    const concept = model.concepts.find(({ id }) => id === found.concept);
    const strip = h("div.strip");
    const draw = () => traversal(model, found, concept, untilNext);
    if (concept.can_be_drawn) {
      whenSeen(section, () => fill(strip, loaded("Drawing", draw)), untilNext);
    }
    fill(
      section,
      h("h2", conceptName(concept)),
      hint(typeOf(concept).inThisImage(concept, ownValue(found, concept)), concept.note),
      strip,
    );
  };
  watchAnew(["concept"], show, signal);
  return section;
}
