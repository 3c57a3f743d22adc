// The model's headline figures, and its card.

import { getJson, modelPath } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { heading, hint, loaded } from "./parts.js";
import { agreementCard } from "./worklist/agreement.js";

function figures({ task, metrics: { scores, split } }) {
  if (!scores) return null;
  const figure = (name, value, note) =>
    h("div.card.figure", h("h2", name), h("strong", value), hint(note));
  const interval = (name) => {
    const ends = scores[`${name}_interval`]?.map((end) => end.toFixed(3));
    return ends ? `95% interval: ${ends.join(" to ")}.` : "";
  };
  const rare = scores.too_rare.length ? ` Too rare to count: ${scores.too_rare.join(", ")}.` : "";
  return h(
    "div.figures",
    scores.mean_auroc !== null &&
      figure("Mean AUROC", scores.mean_auroc.toFixed(3), interval("mean_auroc") + rare),
    scores.accuracy !== null &&
      figure(
        task === "exclusive" ? "Accuracy" : "Accuracy per label",
        scores.accuracy.toFixed(3),
        `${interval("accuracy")} A constant answer gets ${scores.constant_accuracy.toFixed(3)}.`,
      ),
    figure("Share unfamiliar", scores.unfamiliar.toFixed(3), interval("unfamiliar")),
    figure("Measured on", count(scores.images, "image"), `Split: ${split}`),
  );
}

/** One of the card's elements. Text becomes text nodes, and nothing has attributes. */
function element(node) {
  if (typeof node === "string") return node;
  const tag = { h1: "h2", h4: "h3", h5: "h3", h6: "h3" }[node.tag] ?? node.tag;
  const built = h(tag, node.children.map(element));
  return tag === "table" ? h("div.scrolls", { tabindex: 0 }, built) : built;
}

/** The card's blocks, in a list for each first- or second-level heading. */
function sections(card) {
  const found = [];
  for (const block of card.children.map(element)) {
    if (block.tagName === "H2" || !found.length) found.push([]);
    found.at(-1).push(block);
  }
  return found;
}

async function modelCard(model, signal) {
  const parts = sections(await getJson(modelPath(model, "card", "elements"), {}, signal));
  const section = (blocks) => h("section.card.prose", blocks);
  // The limits come first, beside what the model is.
  const [first, ...rest] = parts;
  const limits = rest.find(([title]) => title.textContent === "Limits");
  return h(
    "div.stack",
    h("div.pair", section(first), limits && section(limits)),
    rest.filter((each) => each !== limits).map(section),
  );
}

export function modelView(model, signal, models, store) {
  const kind = { clap: "CLAP", icsn: "iCSN" }[model.kind] ?? model.kind;
  const subtitle = `${model.name} ${model.version} · ${kind} · ${count(model.concepts.length, "concept")} · runs on ${model.provider}`;
  return h(
    "div.stack",
    heading("Model", subtitle),
    figures(model),
    store?.labels && loaded("Counting the verdicts", () => agreementCard(model, signal)),
    loaded("Loading the card", () => modelCard(model, signal)),
  );
}
