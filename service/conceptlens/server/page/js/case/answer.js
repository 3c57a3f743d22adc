// The answer in words: the findings, the uncertain ones or why there is none, and the reason.

import { fill, h } from "../dom.js";
import { labelsText, labelText, percent, percentsApart, roughly, verdictText } from "../format.js";
import { button, choice, hint, notice } from "../parts.js";
import { watch } from "../state.js";
import { explain } from "./explained.js";

const WARNING_TITLES = {
  unfamiliar_image: "Unfamiliar image.",
  nothing_found: "Nothing found.",
  outside_intended_use: "Not what this model is for.",
};

export function standing({ probability, threshold }) {
  if (threshold === undefined) return `probability ${percent(probability)}`;
  const [own, needed] = percentsApart(probability, threshold);
  return `probability ${own}, threshold ${needed}`;
}

function warnings({ image, prediction }) {
  const about = ({ code, message }) =>
    notice(
      code === "unreliable_label" ? "info" : "warning",
      code in WARNING_TITLES && h("strong", `${WARNING_TITLES[code]} `),
      message,
    );
  return [
    prediction.warnings.map(about),
    image.origin === "sample" &&
      hint("A sample is the model's own drawing. Judge it by real images."),
  ];
}

/** The sentence has a clause for each label. */
const inLines = (reason) => reason.split(/(?<=; )/).map((clause) => h("span", clause));

/** What a model misses, for beside "No finding". */
function misses({ task, metrics: { scores } }) {
  if (task !== "multilabel") return null;
  const sum = (each) => scores.labels.reduce((total, label) => total + each(label), 0);
  const share =
    scores && sum((each) => each.positives * each.sensitivity) / sum((each) => each.positives);
  const measured = share
    ? ` In its test, this model reported ${roughly(share)} of the true findings.`
    : "";
  return notice("warning", `That doesn't mean a normal image.${measured}`);
}

/** The headline and what qualifies it. Without the model, it says less. */
export function answerInWords(found, model) {
  const { assessment, reason } = found.prediction;
  const text = verdictText(found.prediction);
  const isCorrected = found.original && found.original !== found.prediction;
  const silent = assessment.not_assessed;
  const alsoUncertain = assessment.findings.length > 0 && assessment.uncertain.length > 0;
  return h(
    `div.verdict${assessment.assessed ? "" : ".unassessed"}`,
    h(text.length > 30 ? "strong.long" : "strong", text),
    isCorrected &&
      h(
        "p.corrected",
        `With the reviewer's values. The model alone: ${verdictText(found.original)}.`,
      ),
    assessment.assessed && !assessment.findings.length && model && misses(model),
    alsoUncertain && h("p.uncertain", `Uncertain: ${labelsText(assessment.uncertain)}`),
    assessment.assessed && h("p.reason", inLines(reason)),
    assessment.assessed && silent.length > 0 && hint(`Not assessed: ${labelsText(silent)}.`),
    warnings(found),
  );
}

function labelChoice(model, found) {
  const { assessment, labels } = found.prediction;
  const reported = [...assessment.findings, ...assessment.uncertain];
  const chip = (name) =>
    button(
      labelText(name),
      () => explain(model, found, name),
      { "aria-pressed": name === found.label, "data-key": name },
      ".small",
    );
  const others = labels.filter(({ name }) => !reported.includes(name));
  const options = others.map(({ name, probability }) => [
    name,
    `${labelText(name)} (${percent(probability)})`,
  ]);
  const prompt = ["", reported.length ? "Another label" : "Explain a label"];
  const choose = (name) => explain(model, found, name || reported[0]);
  return [
    reported.map(chip),
    others.length > 0 &&
      choice([prompt, ...options], found.label, choose, {
        "aria-label": "Label to explain",
        "data-key": "other label",
      }),
  ];
}

export function answerCard(model, found, signal) {
  const labels = h("div.tabs.on-screen");
  const words = h("div", { "aria-live": "polite" });
  let said = null;
  const show = () => {
    if (said !== found.prediction) fill(words, answerInWords(found, model));
    said = found.prediction;
    fill(labels, labelChoice(model, found));
  };
  watch(["label"], show, signal);
  return h("section.card.answer-card", { "aria-label": "Answer" }, words, labels);
}
