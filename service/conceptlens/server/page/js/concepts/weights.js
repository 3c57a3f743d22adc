// A concept's global weight for each label.

import { h } from "../dom.js";
import { percent, signed, slotText } from "../format.js";
import { editName } from "../naming.js";
import { button, hint, labelName, modelLabelled, table } from "../parts.js";

export const usedSlots = (concept) =>
  concept.slots.filter((slot) => slot.share > 0 || !(slot.free || slot.forbidden));

/** One scale for all the model's concepts or slots, so that they can be compared. */
function largestWeight(model) {
  const weighted = model.concepts.flatMap((each) =>
    each.slots ? usedSlots(each) : (each.values ?? each),
  );
  return Math.max(1e-6, ...weighted.flatMap(({ weights }) => Object.values(weights).map(Math.abs)));
}

function weightCells(weight, largest) {
  const end = 0.5 + weight / largest / 2;
  return [
    h(
      "span.lane",
      h("span.zero"),
      h(`span.bar.${weight < 0 ? "against" : "for"}`, {
        vars: { from: Math.min(0.5, end), to: Math.max(0.5, end) },
      }),
    ),
    h("span.number", signed(weight)),
  ];
}

export function conceptWeights(model, concept, unit) {
  const largest = largestWeight(model);
  const weight = (label) => concept.weights[label.name];
  const labels = model.labels.filter(weight).sort((a, b) => weight(b) - weight(a));
  return [
    h(
      "h3",
      labels.every((each) => weight(each) > 0)
        ? "Speaks for"
        : "When it is high; when low, the reverse",
    ),
    h(
      "div.rows.weights",
      labels.map((label) => h("div.row", labelName(label), weightCells(weight(label), largest))),
    ),
    hint(unit),
  ];
}

export function slotWeights(model, concept) {
  const largest = largestWeight(model);
  const row = (slot) => [
    [
      h("span.id", slot.slot),
      " ",
      slotText(slot),
      " ",
      slot.model_labelled && modelLabelled(),
      slot.note && hint(slot.note),
    ],
    percent(slot.share),
    ...model.labels.map((label) =>
      h("span.weight", weightCells(slot.weights[label.name], largest)),
    ),
    button(
      "Name",
      () => editName(model, concept.id, slot.slot),
      { "aria-label": `Name slot ${slot.slot}`, "data-key": slot.slot },
      ".quiet.small",
    ),
  ];
  return [
    h("h3", model.labels.length ? "Slots, and their weight for each label" : "Slots"),
    table(["Slot", "In training", ...model.labels.map(labelName), ""], usedSlots(concept).map(row)),
  ];
}

export function valueWeights(model, concept) {
  const largest = largestWeight(model);
  const row = ({ name, share, weights }) => [
    name,
    percent(share),
    ...model.labels.map((label) => h("span.weight", weightCells(weights[label.name], largest))),
  ];
  return [
    h("h3", "Values, and their weight for each label"),
    table(["Value", "In training", ...model.labels.map(labelName)], concept.values.map(row)),
    !concept.reliable &&
      hint(
        "Unreliable: it agreed with people no better than chance, and counts only once it is set.",
      ),
  ];
}
