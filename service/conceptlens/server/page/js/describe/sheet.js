// One image beside the fields that describe it, and the keys that fill them in.

import { PREVIEW_SIDE } from "../case/view.js";
import { fill, h } from "../dom.js";
import { labelText } from "../format.js";
import { button, hint, loaded, notice } from "../parts.js";
import { preview } from "../pictures.js";
import { watch } from "../state.js";
import { isShortcut, valueControl, valueLegend } from "../values.js";
import { viewer } from "../viewer/viewer.js";
import { LABEL, modelsVocabulary, NO_FINDING } from "./work.js";

const LETTERS = "abcdefghijklmnopqrstuvwxyz";

/** Gives the model's `guesses` for a field, and its values from the `likeliest` down. */
function reading(field, prediction) {
  const { name, values } = field;
  const result = prediction?.concepts.find(({ id }) => id === name);
  let guesses = result?.reliable && result.value !== undefined ? [result.value] : [];
  let chances = new Map(Object.entries(result?.probabilities ?? {}));
  if (name === LABEL && prediction?.assessment.assessed) {
    guesses = prediction.predicted.length ? prediction.predicted : [NO_FINDING];
    chances = new Map(prediction.labels.map((label) => [label.name, label.probability]));
  }
  if (!values)
    return { guesses: guesses.filter(Number.isFinite).map((each) => Number(each.toPrecision(3))) };
  const likeliest = values.toSorted((a, b) => (chances.get(b) ?? 0) - (chances.get(a) ?? 0));
  return { guesses: guesses.filter((each) => values.includes(each)), likeliest };
}

/** `go` takes 1 for the next image, and -1 for the one before. */
export function describingSheet(model, work, { image, prediction }, go, signal) {
  const fields = work.vocabulary ?? modelsVocabulary(model);
  const isBlind =
    work.hidesGuesses(image) && fields.some((each) => reading(each, prediction).guesses.length);
  const read = (field) => reading(field, isBlind ? null : prediction);
  const list = h("ul.entries");
  let current = 0;

  const put = (field, values, how) => {
    work.put(image, field, values, how);
    const shown = fields.map((each) => [each.name, read(each).guesses]);
    Object.assign(
      work.row(image).guesses,
      Object.fromEntries(shown.filter(([, each]) => each.length)),
    );
  };
  const given = (field) => work.entry(image, field)?.values ?? [];
  const set = (field, value) => {
    const others = given(field).filter((each) => each !== value);
    const kept =
      field.several && value !== NO_FINDING ? others.filter((each) => each !== NO_FINDING) : [];
    const isTakenBack = value === null || (field.several && given(field).includes(value));
    put(field, isTakenBack ? (value === null ? [] : kept) : [...kept, value]);
    work.store();
  };
  const finish = () => {
    for (const field of fields)
      if (!given(field).length) put(field, read(field).guesses, "confirmed");
    work.row(image).done = true;
    work.store();
    go(1);
  };
  const moveTo = (place) => {
    list.children[place]?.querySelector("[tabindex='0'], input").focus();
  };
  const nextLikeliest = (field) => {
    const { guesses, likeliest } = read(field);
    const [now] = given(field).length ? given(field) : guesses;
    return likeliest[(likeliest.indexOf(now) + 1) % likeliest.length];
  };
  const onkeydown = (event) => {
    const { key, target } = event;
    if (key === "Enter" && target.matches(".number-value")) {
      const next = current + 1;
      document.getElementById("view").focus({ preventScroll: true }); // which saves the number
      return moveTo(next);
    }
    if (!isShortcut(event) || (key === "Enter" && target.matches("a, button:not(.value)"))) return;
    const [field, byLetter] = [fields[current], LETTERS.indexOf(key.toLowerCase())];
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (key === "Enter") finish();
    else if (key === "PageUp" || key === "PageDown") go(key === "PageUp" ? -1 : 1);
    else if (key === "Backspace") set(field, null);
    else if (step && !target.closest(".frame")) moveTo(current + step);
    else if (key.length === 1 && fields[byLetter]) {
      const chosen = fields[byLetter];
      if (chosen.values && !chosen.several) set(chosen, nextLikeliest(chosen));
      moveTo(byLetter);
    } else if (field.values?.[key - 1]) {
      set(field, field.values[key - 1]);
      moveTo(current + !field.several);
    } else return;
    event.preventDefault();
  };
  const mark = (place) => {
    current = place;
    [...list.children].forEach((each, own) => each.classList.toggle("current", own === place));
  };
  const row = (field, place) =>
    h(
      `li.entry.compact${place === current ? ".current" : ""}`,
      { onfocusin: () => mark(place) },
      h(
        "div.entry-name",
        LETTERS[place] && h("kbd", LETTERS[place].toUpperCase()),
        labelText(field.name),
      ),
      valueControl({
        title: labelText(field.name),
        key: `field ${place}`,
        names: field.values,
        guesses: read(field).guesses,
        given: given(field),
        set: (value) => set(field, !field.several && given(field)[0] === value ? null : value),
      }),
    );
  const show = () => fill(list, fields.map(row));
  watch(["descriptions"], show, signal);
  addEventListener("keydown", onkeydown, { signal });

  const withKey = (text, key) => [text, " ", h("kbd", { "aria-hidden": true }, key)];
  const showImage = async () => viewer(await preview(model, image, PREVIEW_SIDE, signal)).element;
  return h(
    "div.glance.describing",
    h(
      "section.card.beside",
      { "aria-label": "Description" },
      h(
        "div.actions",
        button(withKey("Confirm and go on", "Enter"), finish, {}, ".primary"),
        button(withKey("Back", "PgUp"), () => go(-1), {}, ".quiet"),
        button(withKey("Skip", "PgDn"), () => go(1), {}, ".quiet"),
      ),
      isBlind &&
        notice("info", "No guesses for this image: a random few measure the model fairly."),
      list,
      valueLegend("a guess, which counts once you confirm it", "yours"),
      hint(
        "A letter gives its line the next likeliest value. A number sets the marked line, and moves down. Backspace clears it.",
      ),
    ),
    h(
      "section.image",
      { "aria-label": "Image" },
      loaded("Loading the image", showImage),
      hint(image.name),
    ),
  );
}
