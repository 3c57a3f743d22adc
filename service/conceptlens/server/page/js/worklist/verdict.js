// A reviewer's answer for each label.

import { write } from "../api.js";
import { fill, h } from "../dom.js";
import { labelText } from "../format.js";
import { failed, field, hint, modal } from "../parts.js";

export const sendVerdict = (stored, labels, note = "") =>
  write("PUT", `cases/${stored.id}/verdict`, { labels, note }, stored.etag);

/** The labels that the model neither found nor ruled out. They stay blank until someone judges them. */
const leftOpen = ({ assessed, uncertain, prediction }) =>
  assessed ? [...uncertain, ...prediction.assessment.not_assessed] : [];

export function agreeing(stored) {
  const names = stored.assessed ? stored.prediction.labels.map(({ name }) => name) : [];
  const judged = names.filter((name) => !leftOpen(stored).includes(name));
  return Object.fromEntries(judged.map((name) => [name, stored.findings.includes(name)]));
}

/** The arrows, or a label's first letter, move through the list. */
function step(event, inputs) {
  const place = inputs.indexOf(event.target);
  const after = [...inputs.slice(place + 1), ...inputs.slice(0, place + 1)];
  const byArrow =
    event.target.type === "checkbox" && { ArrowDown: after[0], ArrowUp: after.at(-2) }[event.key];
  const next = byArrow || after.find(({ value }) => value[0]?.toLowerCase() === event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
}

/** `ticked` are the labels to start from. Resolves to whether a verdict was saved. */
export function askForVerdict(stored, store, title, ticked) {
  const exclusive = store.task === "exclusive";
  const type = exclusive ? "radio" : "checkbox";
  const inputs = store.labels.map((value) =>
    h("input", { type, name: "label", value, checked: ticked.includes(value) }),
  );
  if (!exclusive)
    for (const input of inputs) input.indeterminate = leftOpen(stored).includes(input.value);
  const option = (input) =>
    h(
      "label.inline",
      input,
      labelText(input.value),
      stored.findings.includes(input.value) && h("span.tag", "the model's finding"),
      stored.uncertain.includes(input.value) && h("span.tag.alert", "uncertain"),
      stored.prediction.assessment.not_assessed.includes(input.value) && h("span.tag", "not assessed"),
    );
  const unknown = h("input", {
    type,
    name: "label",
    value: "",
    checked: exclusive && !ticked.length,
  });
  const note = h("input", { maxlength: 2000, autocomplete: "off" });
  const problem = h("div");
  const submit = async () => {
    const judged = unknown.checked ? [] : inputs.filter((input) => !input.indeterminate);
    const labels = judged.map(({ value, checked }) => [value, checked]);
    try {
      return await sendVerdict(stored, Object.fromEntries(labels), note.value);
    } catch (error) {
      fill(problem, failed(error));
      return false;
    }
  };
  return modal({
    title,
    body: [
      hint(
        exclusive
          ? "Choose what the image shows."
          : "Tick all that the image shows. An empty box counts as absent. One with a dash isn't judged: press it once for present, and twice for absent.",
      ),
      h(
        "div.label-list",
        { onkeydown: (event) => step(event, [...inputs, unknown]) },
        inputs.map(option),
        h("label.inline", unknown, h("em", "It can't be judged")),
      ),
      field("Note", note),
      problem,
    ],
    action: "Save and go on",
    submit,
  });
}
