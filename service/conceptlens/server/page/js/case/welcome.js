// The Case view before there is an image.

import { fill, h } from "../dom.js";
import { labelText } from "../format.js";
import { addSample } from "../images.js";
import { chooseImages } from "../intake.js";
import { button, card, failed, heading, hint } from "../parts.js";
import { drawn, synthetic } from "../pictures.js";

const MOST_SAMPLES = 14;

export function welcome(model, signal) {
  const problem = h("div");
  const sample = (label) =>
    button(
      [
        drawn(model, ["sample"], { label }, "", signal),
        h("span", label ? labelText(label) : "typical image"),
      ],
      () => addSample(model, label).catch((error) => fill(problem, failed(error))),
      {},
      ".sample",
    );
  const labels = model.samples.slice(0, MOST_SAMPLES);
  return [
    heading(model.about.title, model.about.description),
    model.capabilities.includes("sample") &&
      card(
        "Try a sample",
        h(
          "figure",
          h("div.samples", labels.length ? labels.map(sample) : sample()),
          synthetic("The model's own drawings. It gives each the label below it."),
        ),
        problem,
      ),
    h(
      "div.empty.dropzone",
      h("h2", "Drop images here to see what the model decides, and why"),
      hint("PNG, JPEG, TIFF, BMP, WebP or DICOM. Drop a folder, or paste from the clipboard."),
      button("Choose images", chooseImages, {}, ".primary"),
      hint("Images go only to this server, which doesn't store them."),
    ),
  ];
}
