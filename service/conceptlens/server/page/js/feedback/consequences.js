// Which of the user's images would get another answer, as far as today's weights can tell.

import { h } from "../dom.js";
import { count, labelsText } from "../format.js";
import { openCase, ownCases } from "../images.js";
import { button, hint } from "../parts.js";
import { resultOf } from "../types/index.js";
import { activationOf } from "../types/parts.js";

const MOST_LISTED = 12;

/** A concept's contribution to the label after the changes, or null if only training can tell. */
function contribution(model, changes, found, concept, label) {
  const result = resultOf(found.prediction, concept);
  if (concept.slots) {
    const slots = changes.slots(concept.id);
    const slot = concept.slots[slots.slotOf(found.sha256, result.slot)];
    if (slots.merges.has(slot.slot)) return null;
    if (slot.slot !== result.slot) return slot.free ? null : slot.weights[label.name];
  }
  if (changes.concepts.has(concept.id)) return 0;
  const joining = model.concepts.filter(({ id }) => changes.concepts.get(id) === concept.id);
  if (!joining.length) return label.contributions[concept.id];
  const members = [concept, ...joining];
  const share = members.reduce((sum, each) => sum + resultOf(found.prediction, each).share, 0);
  return (
    activationOf(members[0], share) * Math.max(...members.map(({ weights }) => weights[label.name]))
  );
}

/** The labels that would be predicted, or null. */
function predictedAfter(model, changes, found) {
  const scored = [];
  for (const label of found.prediction.labels) {
    const amounts = model.concepts.map((each) => contribution(model, changes, found, each, label));
    if (amounts.includes(null)) return null;
    scored.push({ ...label, logit: amounts.reduce((sum, each) => sum + each, label.baseline) });
  }
  scored.sort((a, b) => b.logit - a.logit);
  const passes = ({ logit, threshold }) => 1 / (1 + Math.exp(-logit)) >= threshold;
  return (model.task === "multilabel" ? scored.filter(passes) : scored.slice(0, 1)).map(
    ({ name }) => name,
  );
}

export function consequences(model, changes) {
  const cases = ownCases(model).filter(({ prediction }) => prediction.assessment.assessed);
  if (!model.labels.length) return null;
  if (!cases.length) return hint("Add images to see which would change their answer.");
  const reported = (names) =>
    names.filter((name) => model.labels.find((each) => each.name === name).reported);
  const text = (names) => labelsText(reported(names).sort()) || "no finding";
  const outcomes = cases.map((found) => ({ found, after: predictedAfter(model, changes, found) }));
  const known = outcomes.filter(({ after }) => after);
  const moved = known.filter(
    ({ found, after }) => text(after) !== text(found.prediction.predicted),
  );
  const line = ({ found, after }) =>
    h(
      "li",
      button(found.image.name, () => openCase(found.image), {}, ".link-button"),
      `: ${text(found.prediction.predicted)} → ${text(after)}`,
    );
  const unknown = outcomes.length - known.length;
  return [
    h(
      "h3",
      `${moved.length} of your ${count(cases.length, "assessed image")} would change their answer`,
    ),
    h("ul", moved.slice(0, MOST_LISTED).map(line)),
    hint(
      moved.length > MOST_LISTED && `And ${moved.length - MOST_LISTED} more. `,
      "That is with today's weights. Revising fits them again, which may win some back. ",
      unknown > 0 && `For ${count(unknown, "image")}, only training can tell. `,
      changes.boxes.size > 0 && "What a new concept changes, only training can tell.",
    ),
  ];
}
