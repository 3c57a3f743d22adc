// "This looks like that": each concept that counts, as it is in the image and as the model knows it.

import { fill, h } from "../dom.js";
import { labelText } from "../format.js";
import { dagger, hint, isSupervised, modelLabelled } from "../parts.js";
import { examples, patch } from "../pictures.js";
import { watch, watchAnew } from "../state.js";
import { ownValue, typeOf } from "../types/index.js";
import { inImage, peak, scaled } from "../viewer/cells.js";
import { standing } from "./answer.js";
import { contributionCells } from "./evidence.js";
import { evidenceFor, explainedLabel, pointable } from "./explained.js";

const MOST_ROWS = 5;
const LEAST_OF_THE_LARGEST = 0.1;

function likeness(model, concept, value, signal) {
  if (model.capabilities.includes("examples"))
    return h("span.likeness.real", examples(model, concept, signal), h("small", "in training"));
  if (!model.capabilities.includes("sample") || !concept.can_be_drawn) return null;
  const drawing = typeOf(concept).typicalPicture(model, concept, value, signal);
  return h("span.likeness", drawing, h("small.synthetic", "SYNTHETIC"));
}

function row({ model, found, decoded, maps, signal }, label, { concept, amount }, largest) {
  const type = typeOf(concept);
  const value = ownValue(found, concept);
  let here = null;
  if (maps && label && concept.has_map) {
    const cells = scaled(contributionCells(maps, concept, label), Math.sign(amount));
    const picture = patch(decoded, inImage(maps.region, peak(cells)), "In this image");
    here = h("span.likeness", picture, h("small", "here"));
  }
  const known = likeness(model, concept, value, signal);
  const direction = amount < 0 ? "against" : "for";
  const bar = h(`span.bar.${direction}`, { vars: { to: Math.abs(amount) / largest } });
  return h(
    "button.reason-row",
    { type: "button", "data-key": concept.id, ...pointable(found, concept) },
    h(
      "span.likenesses",
      here,
      here && known && h("span.like", { "aria-label": "looks like" }, "≈"),
      known,
    ),
    h(
      "span.words",
      h("span.name", concept.name, dagger(concept)),
      h("span.hint", type.level(concept, value), dagger(type.valueName(concept, value))),
      concept.note && h("span.hint.note", concept.note),
      label && h("span.strength", h("span.track", bar), h("small", `speaks ${direction}`)),
    ),
  );
}

/** The strongest, and always in the order of their amounts. */
function weighty(evidence) {
  const size = ({ amount }) => Math.abs(amount);
  const largest = Math.max(...evidence.map(size));
  const kept = evidence
    .filter(
      (each) => typeOf(each.concept).hasRegions || size(each) >= LEAST_OF_THE_LARGEST * largest,
    )
    .sort((a, b) => size(b) - size(a))
    .slice(0, MOST_ROWS);
  return { largest, shown: evidence.filter((each) => kept.includes(each)) };
}

function withoutLabel(context) {
  const { model, found } = context;
  const { labels, assessment } = found.prediction;
  if (!labels.length)
    return [
      h("h2", "Concepts"),
      model.concepts.map((concept) => row(context, null, { concept, amount: 0 }, 1)),
    ];
  if (!assessment.assessed) return null;
  const closeness = ({ probability, threshold = 1 }) => probability / threshold;
  const [nearest] = labels
    .filter((each) => each.reported && each.reliable)
    .sort((a, b) => closeness(b) - closeness(a));
  return nearest && hint(`Nearest to a finding: ${labelText(nearest.name)}, ${standing(nearest)}.`);
}

function title({ assessment, predicted }, { name }) {
  if (assessment.findings.includes(name)) return `Why ${labelText(name)}?`;
  if (assessment.uncertain.includes(name)) return `Why perhaps ${labelText(name)}?`;
  if (predicted.includes(name)) return `${labelText(name)}, which isn't reported here`;
  return `Why not ${labelText(name)}?`;
}

function withLabel(context, label) {
  const { model, found } = context;
  const evidence = evidenceFor(model, found, label).filter(({ concept }) => !isSupervised(concept));
  const { largest, shown } = weighty(evidence);
  const absent = model.concepts.filter(
    (concept) =>
      !isSupervised(concept) &&
      typeOf(concept).bearsOn(concept, label) &&
      !typeOf(concept).isPresent(ownValue(found, concept)),
  );
  const named = [...shown.map(({ concept }) => concept), ...absent];
  return [
    h("div", h("h2", title(found.prediction, label)), h("p.hint.standing", standing(label))),
    shown.map((each) => row(context, label, each, largest)),
    !shown.length && h("p", "No concept speaks for it."),
    absent.length > 0 &&
      hint(`Looked for and not found: ${absent.map(({ name }) => name).join("; ")}.`),
    evidence.length > shown.length &&
      hint(`Under All numbers: ${evidence.length - shown.length} weaker.`),
    named.some((each) => each.model_labelled) &&
      hint("† ", modelLabelled(), " No expert has checked the name."),
  ];
}

export function reasonsCard(model, found, decoded, maps, signal) {
  const section = h("section.card.reasons", { "aria-label": "Why" });
  const markChosen = () => {
    for (const each of section.querySelectorAll("button.reason-row"))
      each.ariaPressed = each.dataset.concept === found.concept;
  };
  const show = (untilNext) => {
    const context = { model, found, decoded, maps, signal: untilNext };
    const label = explainedLabel(found);
    fill(section, label ? withLabel(context, label) : withoutLabel(context));
    markChosen();
  };
  watchAnew(["label"], show, signal);
  watch(["concept"], markChosen, signal);
  return section;
}
