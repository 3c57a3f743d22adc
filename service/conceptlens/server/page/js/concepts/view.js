// Every concept of the model: what it looks like, what it weighs, and what people call it.

import { getFromModel, postJson } from "../api.js";
import { valueExamples } from "../case/examples.js";
import { fill, h, whenSeen } from "../dom.js";
import { feedbackCard } from "../feedback/card.js";
import { count } from "../format.js";
import { ownCases } from "../images.js";
import { editName } from "../naming.js";
import { button, cautions, conceptName, heading, loaded } from "../parts.js";
import { filmstrip } from "../filmstrip.js";
import { examples, synthetic } from "../pictures.js";
import { changed, state, watch, watchAnew } from "../state.js";
import { hasParts, typeOf } from "../types/index.js";
import { boxesCard } from "./boxes.js";
import { corrections, fateTag } from "./corrections.js";
import { extremes } from "./extremes.js";
import { ownPatches } from "./patches.js";

function header(model, concept) {
  return [
    h(
      "div",
      h("h2", conceptName(concept), fateTag(model, concept)),
      concept.note && h("p.hint.note", concept.note),
    ),
    h(
      "div.actions",
      button("Name and note", () => editName(model, concept.id), { "data-key": "name" }, ".small"),
      model.capabilities.includes("retire") && !concept.slots && corrections(model, concept),
    ),
  ];
}

/** On the image, or without one on the model's sample. */
async function traversal(model, concept, image, signal) {
  const query = { format: "json", size: 192, caption: false };
  const { concepts } = image
    ? await postJson("traverse", model, image, { ...query, concept: concept.id }, signal)
    : await (
        await getFromModel(model, ["concepts", concept.id, "traversal"], query, signal)
      ).json();
  const caption = `${image?.name ?? "A synthetic image"}, ${typeOf(concept).words.sweep}.`;
  const strip = h("div");
  watch(["names"], () => fill(strip, filmstrip(concept, concepts[0], caption)), signal);
  return strip;
}

/** What the bundle itself can show of a part. */
function bundled(model, concept, signal) {
  if (model.capabilities.includes("examples"))
    return h("div", h("h3", "In training"), examples(model, concept, signal));
  if (!typeOf(concept).hasRegions || !model.capabilities.includes("sample")) return null;
  return h(
    "figure.prototype",
    typeOf(concept).typicalPicture(model, concept, 1, signal),
    synthetic("Prototype"),
  );
}

function pictures(model, concept, base, signal) {
  const [strip, ends] = [h("div"), h("div")];
  const draw = (untilNext) =>
    fill(
      strip,
      (base() || model.capabilities.includes("sample")) &&
        loaded("Drawing", () => traversal(model, concept, base(), untilNext)),
    );
  if (concept.values) {
    const show = () => fill(ends, valueExamples(model, concept, null, signal));
    watch(model.capabilities.includes("examples") ? [] : ["images"], show, signal);
    return ends;
  }
  if (concept.can_be_drawn) watchAnew(["base"], draw, signal);
  if (typeOf(concept).hasRegions) fill(ends, ownPatches(model, concept, signal));
  else watch(["images"], () => fill(ends, extremes(model, concept)), signal);
  return [h("div.looks", bundled(model, concept, signal), ends), strip];
}

function conceptCard(model, concept, base, signal) {
  const [top, shown, weights] = [
    h("header.spread"),
    h("div.stack.tight.shown"),
    h("div.stack.tight"),
  ];
  watch(["names", "draft"], () => fill(top, header(model, concept)), signal);
  watch(["names"], () => fill(weights, typeOf(concept).weightsView(model, concept)), signal);
  whenSeen(shown, () => fill(shown, pictures(model, concept, base, signal)), signal);
  return h(
    "section.card.concept",
    { "aria-label": `Concept ${concept.id}` },
    top,
    h(`div.body.${concept.type}`, shown, weights),
  );
}

export function conceptsView(model, signal) {
  const suitable = ownCases(model).some(
    ({ image, prediction }) => image === state.chosen && !cautions(prediction).length,
  );
  const own = h("input", {
    type: "checkbox",
    checked: suitable && !hasParts(model),
    onchange: () => changed("base"),
  });
  const base = () => (own.checked ? state.chosen : null);
  const follow = () => {
    if (own.checked) changed("base");
    own.disabled = !state.chosen;
  };
  watch(["chosen"], follow, signal);
  const subtitle = `Everything that this model decides by: ${count(model.concepts.length, "concept")}. A name that you give is used for everyone, at once.`;
  const draws = model.capabilities.includes("traverse");
  const whenEmpty =
    "Does a concept show a shortcut, such as the background or a marker? Retire it, and download that as feedback.";
  return h(
    "div.stack",
    heading("Concepts", subtitle, draws && h("label.inline", own, "Draw on the chosen image")),
    model.concepts.map((concept) => conceptCard(model, concept, base, signal)),
    hasParts(model) && boxesCard(model, signal),
    model.capabilities.includes("retire") && feedbackCard(model, whenEmpty, signal),
  );
}
