// The chart that leads from a label's baseline to its logit, one concept at a time.

import { fill, h } from "../dom.js";
import { labelText, percent, signed } from "../format.js";
import { button, card, dagger, hint, modelLabelled, shortName } from "../parts.js";
import { watch } from "../state.js";
import { ownValue, typeOf } from "../types/index.js";
import { chooseConcept, explainedLabel } from "./explained.js";

function baselineWords({ concepts }) {
  const [first, other] = new Set(concepts.map((each) => typeOf(each).words.baseline));
  return other ? "The baseline is the logit before any concept counts" : first;
}

function conceptRow(found, concept, ...cells) {
  const type = typeOf(concept);
  const value = ownValue(found, concept);
  const text =
    concept.reliable === false && !found.values.has(concept.id)
      ? "unreliable"
      : type.level(concept, value);
  const level = h("span.hint", text, dagger(type.valueName(concept, value)));
  const name = shortName(concept, level);
  return button(
    [name, cells],
    () => chooseConcept(found, concept),
    { "aria-pressed": concept.id === found.concept, "data-key": concept.id },
    ".row",
  );
}

function waterfall(model, found, label) {
  const amount = (concept) => label.contributions[concept.id];
  const concepts = model.concepts
    .filter((concept) => typeOf(concept).bearsOn(concept, label))
    .sort((a, b) => Math.abs(amount(b)) - Math.abs(amount(a)));
  const sums = [label.baseline];
  for (const concept of concepts) sums.push(sums.at(-1) + amount(concept));

  const cut = Math.log(label.threshold / (1 - label.threshold));
  const cuts = Number.isFinite(cut) ? [cut] : [];
  const low = Math.min(...sums, ...cuts);
  const span = Math.max(Math.max(...sums, ...cuts) - low, 1);
  const place = (logit) => 0.03 + (0.94 * (logit - low)) / span;
  const mark = (look, logit) => h(`span.${look}`, { vars: { at: place(logit) } });
  const lane = (...marks) =>
    h(
      "span.lane",
      cuts.map((each) => mark("cut", each)),
      marks,
    );

  const total = (name, logit) =>
    h("div.row.total", h("span", name), lane(mark("dot", logit)), h("span.number", signed(logit)));
  const step = (concept, index) => {
    const [from, to] = sums
      .slice(index, index + 2)
      .map(place)
      .sort((a, b) => a - b);
    const bar = h(`span.bar.${amount(concept) < 0 ? "against" : "for"}`, { vars: { from, to } });
    const links = [mark("link.up", sums[index]), mark("link.down", sums[index + 1])];
    return conceptRow(found, concept, lane(links, bar), h("span.number", signed(amount(concept))));
  };
  return [
    h(
      "div.rows.waterfall",
      total("Baseline", label.baseline),
      concepts.map(step),
      total(`Result: ${percent(label.probability)}`, label.logit),
    ),
    h(
      "p.legend",
      h("span.key.for", "speaks for"),
      concepts.some((each) => amount(each) < 0) && h("span.key.against", "speaks against"),
      cuts.length > 0 && h("span.key.threshold", `threshold (${signed(cut)})`),
    ),
    hint(`In logits. ${baselineWords(model)}, and the sum is exact.`),
  ];
}

export function contributionsCard(model, found, signal) {
  const chart = h("div.stack.tight.chart");
  const section = card(model.labels.length ? "Logits" : "Concepts", chart);
  const show = () => {
    const label = explainedLabel(found) ?? found.prediction.labels[0];
    if (label) section.firstChild.textContent = `The logit of ${labelText(label.name)}`;
    fill(
      chart,
      label
        ? waterfall(model, found, label)
        : h(
            "div.rows",
            model.concepts.map((each) => conceptRow(found, each)),
          ),
      model.concepts
        .flatMap((each) => [each, ...typeOf(each).valueNames(each)])
        .some((each) => each.model_labelled) &&
        hint("† ", modelLabelled(), " A model chose the name. No expert has checked it."),
      h(
        "p.hint.on-screen",
        label
          ? "Choose a label to explain it, or a concept to look at it."
          : "Choose a concept to look at it.",
      ),
    );
  };
  watch(["label", "concept"], show, signal);
  return section;
}
