// One image: the answer, the evidence for it, and what-ifs.

import { postJson } from "../api.js";
import { fill, h } from "../dom.js";
import { readCase } from "../images.js";
import { button, card, heading, hint, loaded } from "../parts.js";
import { preview } from "../pictures.js";
import { state, watch, watchAnew } from "../state.js";
import { answerCard } from "./answer.js";
import { conceptCard } from "./concept.js";
import { contributionsCard } from "./contributions.js";
import { evidenceViewer } from "./evidence.js";
import { explain, lightPointed } from "./explained.js";
import { probabilities } from "./probabilities.js";
import { reasonsCard } from "./reasons.js";
import { welcome } from "./welcome.js";
import { whatIfCard } from "./whatif.js";

export const PREVIEW_SIDE = 1024;

export const printButton = () => button("Print", () => print(), {}, ".print");

export function caseView(model, signal) {
  const view = h("div.stack");
  const show = (untilNext) => {
    const image = state.chosen;
    if (!image) return fill(view, welcome(model, untilNext));
    const load = async () => caseSheet(model, await readCase(image, model), untilNext);
    const subtitle = `${model.about.title} · ${model.name} ${model.version}`;
    fill(view, heading(image.name, subtitle, printButton()), loaded("Reading the image", load));
  };
  watchAnew(["chosen"], show, signal);
  return view;
}

function allNumbers(model, found, signal) {
  const labels = h("div");
  const choose = (name) => explain(model, found, name);
  const show = () => fill(labels, probabilities(found.prediction, { chosen: found.label, choose }));
  watch(["label"], show, signal);
  const rule =
    model.task === "multilabel"
      ? "Each label is predicted at or above its own threshold, the tick on its bar."
      : "The most probable label is the prediction.";
  const ontoggle = (event) => (found.numbersOpen = event.target.open);
  return h(
    "details.numbers",
    { open: Boolean(found.numbersOpen), ontoggle },
    h("summary", "All numbers: probabilities and logits"),
    h(
      "div.pair",
      model.labels.length > 0 && card("Probabilities", labels, hint(rule)),
      contributionsCard(model, found, signal),
    ),
  );
}

export async function caseSheet(model, found, signal) {
  const query = { format: "json", split: true, concept: model.concepts[0].id };
  const [decoded, maps] = await Promise.all([
    preview(model, found.image, PREVIEW_SIDE, signal),
    model.capabilities.includes("locate")
      ? postJson("locate", model, found.image, query, signal)
      : null,
  ]);
  signal.throwIfAborted();
  const { findings, uncertain } = found.prediction.assessment;
  if (!found.concept) explain(model, found, findings[0] ?? uncertain[0]);
  found.pointed = null;

  const top = h(
    "div.glance",
    answerCard(model, found, signal),
    evidenceViewer(model, found, decoded, maps, signal),
    reasonsCard(model, found, decoded, maps, signal),
  );
  watch(["pointed", "label"], () => lightPointed(top, found), signal);
  return h(
    "div.stack.case",
    { vars: { rows: Math.max(model.labels.length, model.concepts.length) } },
    top,
    allNumbers(model, found, signal),
    model.capabilities.includes("traverse") && conceptCard(model, found, signal),
    whatIfCard(model, found, decoded.src, signal),
  );
}
