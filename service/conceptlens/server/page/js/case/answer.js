// The answer in words: the findings, the uncertain ones or why there is none, and the reason.

import { fill, h } from "../dom.js";
import { labelsText, labelText, percent, percentsApart, verdictText } from "../format.js";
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

/** The headline and what qualifies it. It needs nothing but the prediction. */
export function answerInWords(found) {
  const { assessment, reason } = found.prediction;
  const text = verdictText(found.prediction);
  const silent = assessment.not_assessed;
  const alsoUncertain = assessment.findings.length > 0 && assessment.uncertain.length > 0;
  return h(
    `div.verdict${assessment.assessed ? "" : ".unassessed"}`,
    h(text.length > 30 ? "strong.long" : "strong", text),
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
  watch(["label"], () => fill(labels, labelChoice(model, found)), signal);
  return h("section.card.answer-card", { "aria-label": "Answer" }, answerInWords(found), labels);
}
