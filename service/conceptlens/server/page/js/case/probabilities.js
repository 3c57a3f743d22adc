// A prediction's labels as bars.

import { h } from "../dom.js";
import { percent, percentsApart } from "../format.js";
import { button, labelName } from "../parts.js";

/** With `choose`, each label is a button. With `before`, that prediction's order and numbers are shown too. */
export function probabilities(prediction, { chosen, choose, before }) {
  const thresholds = prediction.labels.some((label) => "threshold" in label);
  const row = (old) => {
    const label = prediction.labels.find(({ name }) => name === old.name);
    const predicted = prediction.assessment.findings.includes(label.name);
    const [own, needed] = thresholds
      ? percentsApart(label.probability, label.threshold)
      : [percent(label.probability), null];
    const cells = [
      h("span.check", predicted && h("span", { role: "img", "aria-label": "predicted" }, "✓")),
      labelName(label),
      h(
        "span.track",
        h("span.bar", { vars: { to: label.probability } }),
        thresholds && h("span.tick", { vars: { at: label.threshold } }),
      ),
      h("span.number.probability", own),
      h("span.number.hint", before ? percent(old.probability) : needed),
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
