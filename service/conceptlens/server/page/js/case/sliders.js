// A slider for each concept.

import { fill, h } from "../dom.js";
import { dagger, shortName } from "../parts.js";
import { watch } from "../state.js";
import { ownValue, typeOf, valueText } from "../types/index.js";

/** Writes to `found.values`, calls `moved`, and follows the topic "values". */
export function slider(found, concept, moved, signal) {
  const { steps, valueAt, stepOf } = typeOf(concept).sliderScale(concept);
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
    fill(text, input.ariaValueText, dagger(typeOf(concept).valueName(concept, value)));
    row.classList.toggle("changed", found.values.has(concept.id));
    row.classList.toggle("chosen", found.concept === concept.id);
  };
  watch(["values", "concept"], show, signal);
  return row;
}
