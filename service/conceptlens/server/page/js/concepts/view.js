// Every concept of the model: what it looks like, what it weighs, and what people call it.

import { getJson, modelPath, postJson } from "../api.js";
import { fill, h } from "../dom.js";
import { draftFor, editing } from "../draft.js";
import { feedbackCard } from "../feedback.js";
import { count } from "../format.js";
import { ownCases } from "../images.js";
import { editName } from "../naming.js";
import { button, cautions, conceptName, heading, loaded } from "../parts.js";
import { examples, filmstrip } from "../pictures.js";
import { changed, state, watch, watchAnew } from "../state.js";
import { typeOf } from "../types/index.js";
import { extremes } from "./extremes.js";

function retireButton(model, concept) {
  const { retired } = draftFor(model);
  const toggle = editing(() => retired.delete(concept.id) || retired.add(concept.id));
  if (retired.has(concept.id)) {
    const toFeedback = () => document.querySelector(".feedback .primary").focus();
    return [
      button("Keep", toggle, { "data-key": "retire" }, ".small"),
      button("Go to feedback", toFeedback, {}, ".primary.small"),
    ];
  }
  const last = retired.size === model.concepts.length - 1;
  const title = last ? "A model needs one concept." : "Have the revised model decide without it.";
  return button("Retire", toggle, { disabled: last, title, "data-key": "retire" }, ".small");
}

function header(model, concept) {
  return [
    h(
      "div",
      h(
        "h2",
        conceptName(concept),
        draftFor(model).retired.has(concept.id) && [" ", h("span.tag.alert", "to be retired")],
      ),
      concept.note && h("p.hint.note", concept.note),
    ),
    h(
      "div.actions",
      button("Name and note", () => editName(model, concept.id), { "data-key": "name" }, ".small"),
      model.capabilities.includes("retire") && retireButton(model, concept),
    ),
  ];
}

/** On the image, or without one on the model's sample. */
async function traversal(model, concept, image, signal) {
  const query = { format: "json", size: 192, caption: false };
  const { concepts } = image
    ? await postJson("traverse", model, image, { ...query, concept: concept.id }, signal)
    : await getJson(modelPath(model, "concepts", concept.id, "traversal"), query, signal);
  const caption = `${image?.name ?? "A synthetic image"}, ${typeOf(concept).words.sweep}.`;
  const strip = h("div");
  watch(["names"], () => fill(strip, filmstrip(concept, concepts[0], caption)), signal);
  return strip;
}

function conceptCard(model, concept, base, signal) {
  const [top, strip, ends, weights] = [
    h("header.spread"),
    h("div"),
    h("div"),
    h("div.stack.tight"),
  ];
  const draw = (untilNext) =>
    fill(
      strip,
      (base() || model.capabilities.includes("sample")) &&
        loaded("Drawing", () => traversal(model, concept, base(), untilNext)),
    );
  watch(["names", "draft"], () => fill(top, header(model, concept)), signal);
  watch(["names"], () => fill(weights, typeOf(concept).weightsView(model, concept)), signal);
  watch(["images"], () => fill(ends, extremes(model, concept)), signal);
  if (model.capabilities.includes("traverse")) watchAnew(["base"], draw, signal);
  const patches = model.capabilities.includes("examples") && examples(model, concept, signal);
  return h(
    "section.card.concept",
    { "aria-label": `Concept ${concept.id}` },
    top,
    h(`div.body.${concept.type}`, h("div.stack.tight", patches, strip, ends), weights),
  );
}

export function conceptsView(model, signal) {
  const suitable = ownCases(model).some(
    ({ image, prediction }) => image === state.chosen && !cautions(prediction).length,
  );
  const own = h("input", { type: "checkbox", checked: suitable, onchange: () => changed("base") });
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
    model.capabilities.includes("retire") && feedbackCard(model, whenEmpty, signal),
  );
}
