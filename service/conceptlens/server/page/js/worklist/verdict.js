// A reviewer's answer for each label.

import { getJsonNow, write } from "../api.js";
import { fill, h } from "../dom.js";
import { labelsText, labelText } from "../format.js";
import { button, failed, field, hint, modal, notice } from "../parts.js";

export const sendVerdict = (stored, verdict, etag = stored.etag) =>
  write("PUT", `cases/${stored.id}/verdict`, verdict, etag);

/** The labels that the model neither found nor ruled out. They stay blank until someone judges them. */
const leftOpen = ({ assessed, uncertain, prediction }) =>
  assessed ? [...uncertain, ...prediction.assessment.not_assessed] : [];

export function agreeing(stored) {
  const names = stored.assessed ? stored.prediction.labels.map(({ name }) => name) : [];
  const judged = names.filter((name) => !leftOpen(stored).includes(name));
  return Object.fromEntries(judged.map((name) => [name, stored.findings.includes(name)]));
}

export function verdictLine({ who, when, labels, concepts, note, agrees }) {
  const names = Object.keys(labels);
  const blank = names.filter((name) => labels[name] === null);
  let said = `${agrees ? "agreed" : "corrected"}: ${labelsText(names.filter((name) => labels[name])) || "no finding"}`;
  if (blank.length === names.length) said = "it can't be judged";
  else if (blank.length) said += ` (not judged: ${labelsText(blank)})`;
  const values = Object.entries(concepts).map(([id, value]) => `${labelText(id)}: ${value}. `);
  return h("li", h("strong", who), `, ${new Date(when).toLocaleString()}, ${said}. `, values, note);
}

/** The arrows, or a label's first letter, move through the list. */
function step(event, inputs) {
  const place = inputs.indexOf(event.target);
  const after = [...inputs.slice(place + 1), ...inputs.slice(0, place + 1)];
  const byArrow =
    event.target.type === "checkbox" && { ArrowDown: after[0], ArrowUp: after.at(-2) }[event.key];
  const next =
    byArrow || after.find(({ value }) => value[0]?.toLowerCase() === event.key.toLowerCase());
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.checked ||= next.type === "radio";
}

/** Opens with `start`, a verdict. With `disagrees`, it won't take the model's own answer.

Resolves to whether the reviewer is done with the case.
*/
export function askForVerdict(stored, store, { title, start, disagrees, isStale }) {
  const exclusive = store.task === "exclusive";
  const type = exclusive ? "radio" : "checkbox";
  const inputs = store.labels.map((value) =>
    h("input", { type, name: "label", value, checked: start.labels[value] === true }),
  );
  const isBlank = (name) => typeof start.labels[name] !== "boolean";
  const knowsNothing = store.labels.every(isBlank);
  if (!exclusive && !knowsNothing)
    for (const input of inputs) input.indeterminate = isBlank(input.value);
  const option = (input) =>
    h(
      "label.inline",
      input,
      labelText(input.value),
      stored.findings.includes(input.value) && h("span.tag", "the model's finding"),
      stored.uncertain.includes(input.value) && h("span.tag.alert", "uncertain"),
      stored.prediction.assessment.not_assessed.includes(input.value) &&
        h("span.tag", "not assessed"),
    );
  const unknown = h("input", {
    type,
    name: "label",
    value: "",
    checked: exclusive
      ? !inputs.some((each) => each.checked)
      : knowsNothing && stored.verdicts.length > 0,
  });
  const note = h("input", { maxlength: 2000, autocomplete: "off", value: start.note });
  const problem = h("div");
  let { etag } = stored;

  const showTheOther = async () => {
    const now = await getJsonNow(`cases/${stored.id}`);
    if (now.etag === etag)
      return fill(
        problem,
        notice("error", "This image was sent again, changed. Judge its new case."),
      );
    const replace = () => {
      etag = now.etag;
      problem.closest("form").requestSubmit();
    };
    const keep = () => problem.closest("dialog").close("sent");
    fill(
      problem,
      notice(
        "error",
        h("strong", "Someone else has judged this case meanwhile. Yours isn't saved."),
        h("ul.verdicts", verdictLine(now.verdicts.at(-1))),
        h(
          "div.actions",
          button("Keep theirs", keep, {}, ".small"),
          button("Save mine instead", replace, {}, ".small"),
        ),
      ),
    );
  };
  const submit = async () => {
    const judged = unknown.checked ? [] : inputs.filter((input) => !input.indeterminate);
    const labels = Object.fromEntries(judged.map(({ value, checked }) => [value, checked]));
    const models = Object.entries(agreeing(stored));
    if (
      disagrees &&
      judged.length === models.length &&
      models.length &&
      models.every(([name, has]) => labels[name] === has)
    ) {
      fill(
        problem,
        notice(
          "error",
          "That is the model's own answer. Say what differs, or that it can't be judged.",
        ),
      );
      return false;
    }
    try {
      return await sendVerdict(
        stored,
        { labels, concepts: start.concepts, note: note.value },
        etag,
      );
    } catch (error) {
      if (error.code === "stale")
        await showTheOther().catch((other) => fill(problem, failed(other)));
      else fill(problem, failed(error));
      return false;
    }
  };
  if (isStale) showTheOther().catch((error) => fill(problem, failed(error)));
  const values = Object.entries(start.concepts).map(([id, value]) => `${labelText(id)}: ${value}`);
  return modal({
    title,
    body: [
      stored.verdicts.length > 0 && [
        hint("This replaces:"),
        h("ul.verdicts", verdictLine(stored.verdicts.at(-1))),
      ],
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
      values.length > 0 && hint(`It saves your values too. ${values.join("; ")}.`),
      field("Note", note),
      problem,
    ],
    action: "Save and go on",
    submit,
  });
}
