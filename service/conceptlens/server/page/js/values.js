// The control by which a person sets a supervised concept. A guess and a set value look different.

import { h } from "./dom.js";
import { button } from "./parts.js";

/** `names` are the values, or null for a number. `given` lists the person's, and `set` takes one.

A guess is dashed, and a person's value is filled and ticked. `key` keeps the focus over a redraw.
*/
export function valueControl({ title, key, names, guesses, given, set }) {
  if (!names) {
    const onchange = ({ target }) => set(target.value === "" ? null : target.valueAsNumber);
    return h(`input.small.number-value${given.length ? ".given" : ""}`, {
      type: "number",
      step: "any",
      value: given[0],
      placeholder: guesses[0],
      "aria-label": title,
      "data-key": key,
      onchange,
    });
  }
  const chip = (name, place) => {
    const isGiven = given.includes(name);
    const isGuess = guesses.includes(name);
    return button(
      [place < 9 && h("kbd", { "aria-hidden": true }, place + 1), name],
      () => set(name),
      {
        "aria-pressed": isGiven,
        "aria-description": isGuess ? "the model's guess" : null,
        "data-key": `${key} ${place}`,
        tabindex: name === (given[0] ?? guesses[0] ?? names[0]) ? 0 : -1,
      },
      `.value${isGuess ? ".guess" : ""}`,
    );
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: "previousSibling", ArrowRight: "nextSibling" }[event.key];
    if (step) event.target[step]?.focus();
  };
  return h("div.values", { role: "group", "aria-label": title, onkeydown }, names.map(chip));
}

export const valueLegend = (guessed, set) =>
  h("p.hint.value-legend", h("span.value.guess", guessed), h("span.value.given", set));

/** Whether a key press is a plain one, and not meant for a field or a dialog. */
export const isShortcut = (event) =>
  !(event.repeat || event.ctrlKey || event.metaKey || event.altKey) &&
  !event.target.closest(
    "dialog, select, textarea, input:not([type=range], [type=checkbox], [type=radio])",
  );
