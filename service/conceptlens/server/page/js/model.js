// The model's headline figures, and its card.

import { get, modelPath } from "./api.js";
import { h } from "./dom.js";
import { count, percent } from "./format.js";
import { sections } from "./markdown.js";
import { heading, hint, loaded } from "./parts.js";

function figures({ task, metrics: { scores, split } }) {
  if (!scores) return null;
  const figure = (name, value, note) =>
    h("div.card.figure", h("h3", name), h("strong", value), hint(note));
  const interval = scores.mean_auroc_interval?.map((end) => end.toFixed(3)).join(" to ");
  return h(
    "div.figures",
    scores.mean_auroc !== null &&
      figure("Mean AUROC", scores.mean_auroc.toFixed(3), interval && `95% interval: ${interval}`),
    scores.accuracy !== null &&
      figure(
        task === "exclusive" ? "Accuracy" : "Accuracy per label",
        scores.accuracy.toFixed(3),
        `A constant answer gets ${scores.constant_accuracy.toFixed(3)}`,
      ),
    figure("Flagged as unfamiliar", percent(scores.unfamiliar), "Of the measured images"),
    figure("Measured on", count(scores.images, "image"), `Split: ${split}`),
  );
}

async function modelCard(model, signal) {
  const parts = sections(await (await get(modelPath(model, "card"), {}, signal)).text());
  const section = (blocks) => h("section.card.prose", blocks);
  // The limits come first, beside what the model is.
  const [first, ...rest] = parts;
  const limits = rest.find(([title]) => title.textContent === "Limits");
  return h(
    "div.stack",
    h("div.pair", section(first), limits && section(limits)),
    rest.filter((each) => each !== limits).map(section),
    hint("The card was written at export. The Concepts view has the current names."),
  );
}

export function modelView(model, signal) {
  const kind = { clap: "CLAP", icsn: "iCSN" }[model.kind] ?? model.kind;
  const subtitle = `${model.name} ${model.version} · ${kind} · ${count(model.concepts.length, "concept")} · runs on ${model.provider}`;
  return h(
    "div.stack",
    heading("Model", subtitle),
    figures(model),
    loaded("Loading the card", () => modelCard(model, signal)),
  );
}
