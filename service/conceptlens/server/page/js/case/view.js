// One image: the prediction, the reason for it, and what-ifs.

import { postJson } from "../api.js";
import { fill, h } from "../dom.js";
import { readCase } from "../images.js";
import { button, card, heading, hint, loaded, notice } from "../parts.js";
import { picture, pngUrl, synthetic } from "../pictures.js";
import { changed, state, watch, watchAnew } from "../state.js";
import { conceptCard } from "./concept.js";
import { contributionsCard } from "./contributions.js";
import { probabilities, verdict } from "./prediction.js";
import { welcome } from "./welcome.js";
import { whatIfCard } from "./whatif.js";

const PREVIEW_SIDE = 512;
const WARNING_TITLES = {
  unfamiliar_image: "Unfamiliar image.",
  outside_intended_use: "Not what this model is for.",
};

export function caseView(model, signal) {
  const view = h("div.stack");
  const show = (untilNext) => {
    const image = state.chosen;
    if (!image) return fill(view, welcome(model, untilNext));
    const load = async () => {
      const found = await readCase(image, model);
      const { png } = await postJson("preview", model, image, { size: PREVIEW_SIDE }, untilNext);
      return sheet(model, found, pngUrl(png), untilNext);
    };
    const subtitle = `${model.about.title} · ${model.name} ${model.version}`;
    fill(
      view,
      heading(
        image.name,
        subtitle,
        button("Print", () => print(), {}, ".print"),
      ),
      loaded("Reading the image", load),
    );
  };
  watchAnew(["chosen"], show, signal);
  return view;
}

function warnings({ image, prediction }) {
  const unreliable = prediction.warnings.filter((each) => each.code === "unreliable_label");
  return [
    image.origin === "sample" &&
      notice(
        "info",
        "A sample is the model's own drawing. Judge the model by real images.",
      ),
    prediction.warnings
      .filter((each) => !unreliable.includes(each))
      .map(({ code, message }) =>
        notice(
          "warning",
          code in WARNING_TITLES && h("strong", `${WARNING_TITLES[code]} `),
          message,
        ),
      ),
    unreliable.length > 0 && notice("info", unreliable.map((each) => each.message).join(" ")),
  ];
}

function strongestConcept({ labels, concepts }) {
  const size = ({ id }) => Math.abs(labels[0]?.contributions[id] ?? 0);
  return concepts.reduce((best, each) => (size(each) > size(best) ? each : best)).id;
}

function sheet(model, found, preview, signal) {
  const { image, prediction } = found;
  found.label ??= prediction.predicted[0] ?? prediction.labels[0]?.name;
  found.concept ??= strongestConcept(prediction);

  const labels = h("div");
  const explain = (name) => {
    found.label = name;
    changed("label");
  };
  watch(
    ["label"],
    () => fill(labels, probabilities(prediction, { chosen: found.label, choose: explain })),
    signal,
  );

  const side = model.preprocessing.size;
  const figure = h(
    "figure",
    picture(preview, "The image"),
    image.origin === "sample"
      ? synthetic("A sample.")
      : h("figcaption", `The model sees ${side} × ${side} px.`),
  );
  const rule =
    model.task === "multilabel"
      ? "Each label is predicted at or above its own threshold, the tick on its bar."
      : "The most probable label is the prediction.";
  const result = card(
    "Prediction",
    h("div.result", figure, verdict(prediction)),
    model.labels.length > 0 && [labels, hint(rule)],
  );
  return h(
    "div.stack.case",
    { vars: { rows: Math.max(model.labels.length, model.concepts.length) } },
    warnings(found),
    h("div.pair", result, contributionsCard(model, found, signal)),
    conceptCard(model, found, preview, signal),
    whatIfCard(model, found, preview, signal),
  );
}
