// The list of images beside every view.

import { fill, h } from "./dom.js";
import { count, verdictText } from "./format.js";
import { addSample, caseSoFar, openCase, removeImages } from "./images.js";
import { chooseImages } from "./intake.js";
import { button, cautions, failed, hint } from "./parts.js";
import { picture } from "./pictures.js";
import { state, watch } from "./state.js";

function summary(image, { prediction, thumbnail, error }) {
  return [
    thumbnail
      ? picture(thumbnail, "")
      : h(error ? "span.blank" : "span.blank.waiting", error && "!"),
    h(
      "span.text",
      h("span.file", image.name),
      h("span.hint", prediction ? verdictText(prediction) : error ? "Not read" : "Waiting"),
      image.origin === "sample" && h("strong.synthetic", "SYNTHETIC"),
      prediction && cautions(prediction),
    ),
  ];
}

/** A list item, and the function that brings it up to date. It is kept, so no click is lost. */
function item(image) {
  const open = button(null, () => openCase(image), { title: image.name }, ".open");
  const remove = button(
    "×",
    () => removeImages([image]),
    { "aria-label": `Remove ${image.name}` },
    ".remove",
  );
  let shown = null;
  const update = () => {
    const found = caseSoFar(image, state.model);
    const outcome = found.prediction ?? found.error;
    if (outcome !== shown) fill(open, summary(image, found));
    shown = outcome;
    open.ariaCurrent = image === state.chosen;
    open.tabIndex = remove.tabIndex = image === state.chosen ? 0 : -1;
  };
  return { element: h("li", open, remove), update };
}

function stepWithArrows(event) {
  const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  const place = state.images.indexOf(state.chosen) + step;
  if (!state.images[place]) return;
  event.preventDefault();
  openCase(state.images[place]);
  event.currentTarget.children[place].firstChild.focus();
}

export function tray() {
  const items = new Map();
  const list = h("ul", { onkeydown: stepWithArrows });
  const progress = h("span.hint", { role: "status" });
  const problem = h("div");
  const clear = button("Clear", () => removeImages(state.images), {}, ".quiet.small");

  let samples = 0;
  const nextSample = async () => {
    const labels = state.model.samples;
    fill(problem);
    await addSample(state.model, labels[samples++ % labels.length]).catch((error) =>
      fill(problem, failed(error)),
    );
  };

  const sample = button("Sample", nextSample);

  watch(["images", "chosen", "view"], () => {
    sample.hidden = !state.model?.capabilities.includes("sample");
    const present = new Set(state.images);
    for (const [image, { element }] of items) {
      if (present.has(image)) continue;
      element.remove();
      items.delete(image);
    }
    for (const image of present) {
      if (!items.has(image)) list.append(items.set(image, item(image)).get(image).element);
      items.get(image).update();
    }
    const cases = state.images.map((image) => caseSoFar(image, state.model));
    const done = cases.filter((each) => each.prediction || each.error).length;
    progress.textContent =
      done < cases.length ? `Reading ${done + 1} of ${cases.length}` : count(done, "image");
    clear.hidden = !cases.length;
  });

  return [
    h(
      "div.intake",
      h("div.actions", button("Add images", chooseImages, {}, ".primary"), sample),
      hint("Or drop or paste them anywhere."),
      problem,
      h("div.spread", progress, clear),
    ),
    list,
  ];
}
