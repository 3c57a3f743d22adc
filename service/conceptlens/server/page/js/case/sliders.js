// A slider for each concept. An iCSN's steps through its used slots.

import { fill, h } from "../dom.js";
import { valueText } from "../format.js";
import { watch } from "../state.js";
import { dagger, ownValue, shortName } from "./values.js";

function scale(concept) {
  if (!concept.slots) {
    const [low, high] = concept.range;
    const steps = 100;
    return {
      steps,
      valueAt: (step) => low + ((high - low) * step) / steps,
      stepOf: (value) => Math.min(Math.max((steps * (value - low)) / (high - low), 0), steps),
    };
  }
  const used = concept.slots.filter((slot) => slot.share > 0).map((slot) => slot.slot);
  return {
    steps: used.length - 1,
    valueAt: (step) => used[step],
    stepOf: (value) => Math.max(used.indexOf(value), 0),
  };
}

/** Writes to `found.values`, calls `moved`, and follows the topic "values". */
export function slider(found, concept, moved, signal) {
  const { steps, valueAt, stepOf } = scale(concept);
  const own = ownValue(found, concept);
  const oninput = () => {
    const value = valueAt(input.valueAsNumber);
    if (value === own) found.values.delete(concept.id);
    else found.values.set(concept.id, value);
    moved();
  };
  const input = h("input", {
    type: "range",
    min: 0,
    max: steps,
    oninput,
    "aria-label": `${concept.id} ${concept.name}`,
  });
  const text = h("span.value");
  const row = h(
    "div.slider",
    shortName(concept),
    h("span.range", h("span.own", { vars: { at: stepOf(own) / (steps || 1) } }), input),
    text,
  );
  const show = () => {
    const value = found.values.get(concept.id) ?? own;
    input.value = stepOf(value);
    input.ariaValueText = valueText(concept, value);
    fill(text, input.ariaValueText, concept.slots && dagger(concept.slots[value]));
    row.classList.toggle("changed", found.values.has(concept.id));
    row.classList.toggle("chosen", found.concept === concept.id);
  };
  watch(["values", "concept"], show, signal);
  return row;
}
