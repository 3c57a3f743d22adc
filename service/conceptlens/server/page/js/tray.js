// The list of images beside every view.

import { fill, h } from "./dom.js";
import { count, verdictText } from "./format.js";
import { caseSoFar, openCase, removeImages } from "./images.js";
import { chooseFolder, chooseImages } from "./intake.js";
import { button, cautions, hint } from "./parts.js";
import { picture } from "./pictures.js";
import { changed, state, watch } from "./state.js";

function summary(image, { prediction, thumbnail, error }) {
  return [
    thumbnail
      ? picture(thumbnail, "")
      : h(error ? "span.blank" : "span.blank.waiting", error && "!"),
    h(
      "span.text",
      h("span.file", h("bdi", image.name)),
      h(
        error ? "span.hint.whole" : "span.hint",
        prediction ? verdictText(prediction) : error ? `Not read: ${error.message}` : "Waiting",
      ),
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
    open.tabIndex = remove.tabIndex = image === (state.chosen ?? state.images[0]) ? 0 : -1;
  };
  return { element: h("li", open, remove), update };
}

function stepWithArrows(event) {
  const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  const shown = [...event.currentTarget.children].filter((each) => !each.hidden);
  const next = shown[shown.indexOf(event.target.closest("li")) + step]?.firstChild;
  if (!next) return;
  event.preventDefault();
  next.click();
  next.focus();
}

function progressText(done, total) {
  if (done === total) return count(done, "image");
  return state.paused ? `Paused at ${done} of ${total}` : `Reading ${done + 1} of ${total}`;
}

/** Scrolls the list alone, and not the page. */
function reveal(list, element) {
  if (!element) return;
  const [outer, inner] = [list, element].map((each) => each.getBoundingClientRect());
  const beyond = (start, end) =>
    Math.min(inner[start] - outer[start], 0) || Math.max(inner[end] - outer[end], 0);
  list.scrollBy(beyond("left", "right"), beyond("top", "bottom"));
  list.scrollBy(0, Math.max(element.getBoundingClientRect().bottom - innerHeight, 0));
}

export function tray() {
  const items = new Map();
  const list = h("ul", { onkeydown: stepWithArrows });
  const progress = h("span.hint", { role: "status" });
  const clear = button("Clear", () => removeImages(state.images), {}, ".quiet.small");
  const folder = button("a folder", chooseFolder, { "aria-label": "Add a folder" }, ".link-button");
  const samples = button("Samples", () => openCase(null));
  const onlyFailed = h("input", { type: "checkbox", onchange: () => changed("images") });
  const failures = h("span");
  let inSight = null;
  const filter = h("label.inline.failures", onlyFailed, failures);

  watch(["images", "chosen", "view"], () => {
    samples.hidden = !state.model.capabilities.includes("sample");
    const cases = state.images.map((image) => caseSoFar(image, state.model));
    const failed = cases.filter((each) => each.error).length;
    filter.hidden = !failed;
    const isHidden =
      state.chosen !== inSight && state.chosen && !caseSoFar(state.chosen, state.model).error;
    onlyFailed.checked &&= failed > 0 && !isHidden;
    failures.textContent = `Show only the ${failed} not read`;

    const present = new Set(state.images);
    for (const [image, { element }] of items) {
      if (present.has(image)) continue;
      element.remove();
      items.delete(image);
    }
    state.images.forEach((image, place) => {
      if (!items.has(image)) list.append(items.set(image, item(image)).get(image).element);
      items.get(image).update();
      items.get(image).element.hidden = onlyFailed.checked && !cases[place].error;
    });
    if (state.chosen !== inSight) reveal(list, items.get(state.chosen)?.element);
    inSight = state.chosen;
    const done = failed + cases.filter((each) => each.prediction).length;
    progress.textContent = progressText(done, cases.length);
    clear.hidden = !cases.length;
  });

  return [
    h(
      "div.intake",
      h("div.actions", button("Add images", chooseImages, {}, ".primary"), samples),
      hint("Or add ", folder, ", or drop or paste them."),
      h("div.spread", progress, clear),
      filter,
    ),
    list,
  ];
}
