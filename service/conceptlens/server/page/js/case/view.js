// One image: the answer, the evidence for it, and what-ifs or a report form.

import { addressed, noteAddress } from "../address.js";
import { postJson } from "../api.js";
import { anotherLabNotice } from "../describe/lab.js";
import { fill, h } from "../dom.js";
import { addSample, caseAddress, readCase, SAMPLE, withCurrentNames } from "../images.js";
import { button, card, heading, hint, isSupervised, loaded, notice } from "../parts.js";
import { preview } from "../pictures.js";
import { changed, state, watch, watchAnew } from "../state.js";
import { answerCard } from "./answer.js";
import { conceptCard } from "./concept.js";
import { contributionsCard } from "./contributions.js";
import { restoredValues } from "./corrections.js";
import { evidenceViewer } from "./evidence.js";
import { explain, lightPointed } from "./explained.js";
import { reportForm } from "./form.js";
import { everyFinding } from "./paper.js";
import { probabilities } from "./probabilities.js";
import { reasonsCard } from "./reasons.js";
import { welcome } from "./welcome.js";
import { whatIfCard } from "./whatif.js";

export const PREVIEW_SIDE = 1024;

export const printButton = () => button("Print", () => print(), {}, ".print");

/** Chooses the image that the address names. Resolves to whether that is a file that is gone. */
async function chooseAddressed(model) {
  const { item } = addressed();
  if (!item || item === state.chosen?.key) return false;
  state.chosen = state.images.find(({ key }) => key === item) ?? null;
  const label = item.startsWith(SAMPLE) ? item.slice(SAMPLE.length) : null;
  if (!state.chosen && model.samples.includes(label)) await addSample(model, label);
  changed("chosen");
  return !state.chosen && item !== "start" && label === null;
}

export async function caseView(model, signal) {
  let isGone = await chooseAddressed(model);
  signal.throwIfAborted();
  const sheet = h("div.stack");
  let isFirst = true;
  const show = (untilNext) => {
    const image = state.chosen;
    if (!isGone || image) noteAddress(caseAddress(model, image), !isFirst);
    const gone =
      isGone &&
      notice(
        "info",
        "The browser keeps no images. Add that one again, and the values that you set will be back.",
      );
    isFirst = isGone = false;
    scrollTo(0, 0);
    if (!image) return fill(sheet, gone, welcome(model, untilNext));
    const load = async () => {
      const found = await withCurrentNames(await readCase(image, model), model, untilNext);
      return caseSheet(model, { ...found, values: restoredValues(model, image) }, untilNext);
    };
    const subtitle = `${model.about.title} · ${model.name} ${model.version}`;
    fill(sheet, heading(image.name, subtitle, printButton()), loaded("Reading the image", load));
  };
  watchAnew(["chosen"], show, signal);
  return h("div.stack", anotherLabNotice(model, signal), sheet);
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
  const ontoggle = (event) => (state.numbersOpen = event.target.open);
  return h(
    "details.numbers",
    { open: state.numbersOpen, ontoggle },
    h("summary", "All numbers: probabilities and logits"),
    h(
      "div.pair",
      model.labels.length > 0 && card("Probabilities", labels, hint(rule)),
      contributionsCard(model, found, signal),
    ),
  );
}

/** `found` has the image, its prediction and the values that are set. The sheet changes it. */
export async function caseSheet(model, found, signal) {
  const query = { format: "json", split: true, concept: model.concepts[0].id };
  const [decoded, maps] = await Promise.all([
    preview(model, found.image, PREVIEW_SIDE, signal),
    model.capabilities.includes("locate")
      ? postJson("locate", model, found.image, query, signal)
      : null,
  ]);
  signal.throwIfAborted();
  found.original = found.prediction;
  const { findings, uncertain } = found.prediction.assessment;
  explain(model, found, findings[0] ?? uncertain[0]);

  const hasForm = model.concepts.some(isSupervised);
  const onPaper = h("div.on-paper");
  watch(["label"], () => fill(onPaper, everyFinding(model, found)), signal);
  const top = h(
    `div.glance${hasForm ? ".with-form" : ""}`,
    h(
      "div.beside",
      answerCard(model, found, signal),
      onPaper,
      hasForm && reportForm(model, found, signal),
      !model.concepts.every(isSupervised) && reasonsCard(model, found, decoded, maps, signal),
    ),
    evidenceViewer(model, found, decoded, maps, signal),
  );
  watch(["pointed", "label"], () => lightPointed(top, found), signal);
  return h(
    "div.stack.case",
    top,
    allNumbers(model, found, signal),
    model.capabilities.includes("traverse") && conceptCard(model, found, signal),
    !hasForm && whatIfCard(model, found, decoded.src, signal),
  );
}
