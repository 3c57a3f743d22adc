// A prediction in words, and its labels as bars.

import { h } from "../dom.js";
import { percent, verdictText } from "../format.js";
import { button, hint, labelName } from "../parts.js";

function standing({ labels, predicted }) {
  if (!labels.length) return "This model was trained without labels.";
  if (predicted.length > 1)
    return `${predicted.length} of ${labels.length} labels reach their thresholds.`;
  const label = labels.find(({ name }) => name === predicted[0]);
  if (!label) return "No label reaches its threshold.";
  return `Probability ${percent(label.probability)}${"threshold" in label ? `, threshold ${percent(label.threshold)}` : ""}`;
}

export function verdict(prediction) {
  const text = verdictText(prediction);
  return h(
    "div.verdict",
    h(text.length > 40 || /\S{12}/.test(text) ? "strong.long" : "strong", text),
    hint(standing(prediction)),
    prediction.assessment.assessed && h("p.reason", prediction.reason),
  );
}

/** With `choose`, each label is a button. With `before`, that prediction's order and numbers are shown too. */
export function probabilities(prediction, { chosen, choose, before }) {
  const thresholds = prediction.labels.some((label) => "threshold" in label);
  const row = (old) => {
    const label = prediction.labels.find(({ name }) => name === old.name);
    const predicted = prediction.predicted.includes(label.name);
    const cells = [
      h("span.check", predicted && h("span", { role: "img", "aria-label": "predicted" }, "✓")),
      labelName(label),
      h(
        "span.track",
        h("span.bar", { vars: { to: label.probability } }),
        thresholds && h("span.tick", { vars: { at: label.threshold } }),
      ),
      h("span.number.probability", percent(label.probability)),
      h(
        "span.number.hint",
        before ? percent(old.probability) : thresholds && percent(label.threshold),
      ),
    ];
    const look = predicted ? ".row.predicted" : ".row";
    if (!choose) return h(`div${look}`, cells);
    return button(
      cells,
      () => choose(label.name),
      { "aria-pressed": label.name === chosen, "data-key": label.name },
      look,
    );
  };
  const columns = [
    "",
    "Label",
    "",
    before ? "Now" : "Probability",
    before ? "Was" : thresholds ? "Threshold" : "",
  ];
  return h(
    "div.rows.probabilities",
    h(
      "div.row.columns",
      columns.map((text, place) => h(place > 2 ? "span.number" : "span", text)),
    ),
    (before ?? prediction).labels.map(row),
  );
}
