// A case as the expert's own report form: each supervised concept, to be checked and corrected.

import { fill, h } from "../dom.js";
import { labelText, roughly, signed } from "../format.js";
import { button, failed, hint, isSupervised } from "../parts.js";
import { changed, watch } from "../state.js";
import { ownValue, resultOf, valueText } from "../types/index.js";
import { isShortcut, valueControl, valueLegend } from "../values.js";
import { keepingUp, keepValues, withValues } from "./corrections.js";
import { explain, explainedLabel } from "./explained.js";
import { valueExamples } from "./examples.js";

const TO_CHECK = 3;
const LEAST_GAIN = 0.02; // in accuracy, over always giving the commonest value

function agreement(model, concept) {
  const figures = model.metrics.concept_agreement.find(({ id }) => id === concept.id);
  if (!figures) return "not measured against people";
  if (figures.accuracy !== null) {
    const commonest = Math.max(...figures.values.map(({ images }) => images)) / figures.images;
    const remark = figures.accuracy < commonest + LEAST_GAIN ? ", like a constant answer" : "";
    return `agrees with people in ${roughly(figures.accuracy)}${remark}`;
  }
  return `differs from people by ${Number(figures.mean_absolute_error.toPrecision(2))}`;
}

/** What the model read, and whose value now counts. */
function standing(found, concept, read) {
  const result = resultOf(found.prediction, concept);
  const own = concept.reliable ? valueText(concept, read) : "nothing";
  if (found.values.has(concept.id))
    return found.values.get(concept.id) === read && concept.reliable
      ? "confirmed by the reviewer"
      : `corrected by the reviewer; the model read ${own}`;
  if (!concept.reliable) return "unreliable: it counts only once you set it";
  if (found.prediction.propagated?.some(({ id }) => id === concept.id))
    return `moved by the model to suit your values; it read ${own}`;
  if (result.value === undefined) return "not described";
  return concept.values ? `${roughly(result.activation)} sure` : "an estimate";
}

function row(model, found, concept, { set, largest, signal }) {
  const read = ownValue({ prediction: found.original }, concept);
  const now = ownValue(found, concept);
  const isSet = found.values.has(concept.id);
  const amount = explainedLabel(found)?.contributions[concept.id];
  const isOpen = found.opened === concept.id;
  const toggle = () => {
    found.opened = isOpen ? null : concept.id;
    changed("label");
  };
  const guess = isSet ? read : now;
  const names = concept.values?.map(({ name }) => name);
  const choose = (value) => set(concept, value === found.values.get(concept.id) ? null : value);
  const onkeydown = (event) => {
    if (!isShortcut(event)) return;
    const step = { ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key];
    if (step) event.currentTarget[step]?.querySelector("[tabindex='0'], input").focus();
    else if (names?.[event.key - 1]) set(concept, names[event.key - 1]);
    else if (event.key === "Backspace") set(concept, null);
    else return;
    event.preventDefault();
  };
  return h(
    `li.entry${isSet ? ".set" : ""}`,
    { onkeydown },
    h(
      "div.entry-name",
      button(
        labelText(concept.name),
        toggle,
        { "aria-expanded": isOpen, "data-key": concept.id },
        ".link-button",
      ),
      found.original.check_first.indexOf(concept.id) < TO_CHECK &&
        h("span.tag.on-screen", "check first"),
    ),
    amount !== undefined &&
      h(
        "span.strength",
        h(
          "span.track",
          h(`span.bar.${amount < 0 ? "against" : "for"}`, {
            vars: { to: Math.abs(amount) / largest },
          }),
        ),
        h("small", signed(amount)),
      ),
    valueControl({
      title: labelText(concept.name),
      key: `value ${concept.id}`,
      names,
      guesses: concept.reliable && guess !== null ? [valueText(concept, guess)] : [],
      given: isSet ? [found.values.get(concept.id)] : [],
      set: choose,
    }),
    h("strong.on-paper", isSet || concept.reliable ? valueText(concept, now) : "not read"),
    hint(
      standing(found, concept, read),
      " · ",
      agreement(model, concept),
      concept.note && ` · ${concept.note}`,
    ),
    isOpen && valueExamples(model, concept, found.image, signal),
  );
}

/** It replaces `found.prediction` by the corrected one, and keeps the model's own as `original`. */
export function reportForm(model, found, signal) {
  const [top, list, problem] = [h("div.spread"), h("ul.entries"), h("div")];
  const section = h(
    "section.card.report-form",
    { "aria-label": "Report form" },
    top,
    problem,
    list,
    h(
      "div.on-screen",
      valueLegend("the model's", "yours"),
      hint("Press a value to set it, and again to take it back; or use the arrows and its number."),
    ),
  );
  const update = keepingUp(async () => {
    section.ariaBusy = "true";
    try {
      found.prediction = found.values.size
        ? await withValues(model, found, {}, signal)
        : found.original;
      const { findings, uncertain } = found.prediction.assessment;
      fill(problem);
      explain(model, found, findings[0] ?? uncertain[0]);
    } catch (error) {
      if (error.name !== "AbortError") fill(problem, failed(error, update));
    }
    section.ariaBusy = "false";
  });
  const edited = () => {
    keepValues(model, found);
    changed("label");
    found.settled = update();
  };
  const set = (concept, value) => {
    if (value === null) found.values.delete(concept.id);
    else found.values.set(concept.id, value);
    edited();
  };
  const order = found.original.check_first;
  const concepts = model.concepts
    .filter(isSupervised)
    .sort(
      (a, b) => Math.min(order.indexOf(a.id), TO_CHECK) - Math.min(order.indexOf(b.id), TO_CHECK),
    );
  const show = () => {
    const label = explainedLabel(found);
    const largest = Math.max(0.5, ...Object.values(label?.contributions ?? {}).map(Math.abs));
    fill(
      top,
      h("h2", "What the model saw"),
      label && hint(`Bars: for or against ${labelText(label.name)}`),
    );
    fill(
      list,
      concepts.map((each) => row(model, found, each, { set, largest, signal })),
    );
  };
  watch(["label"], show, signal);
  if (found.values.size) found.settled = update();
  return section;
}
