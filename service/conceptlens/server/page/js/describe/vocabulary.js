// The dialog in which an expert types a vocabulary.

import { h } from "../dom.js";
import { field, modal } from "../parts.js";
import { LABEL, labelField, modelsVocabulary } from "./work.js";

const EXAMPLE =
  "label: benign; malignant\nShape: oval; round; irregular\nHalo: yes; no\nDepth: number";
const NUMBER = "number";

const asText = (fields) =>
  fields.map(({ name, values }) => `${name}: ${values?.join("; ") ?? NUMBER}`).join("\n");

/** It throws an error that names the line. */
function parsed(text, model) {
  const fields = [];
  for (const line of text.split("\n").filter((each) => each.trim())) {
    const [, typed, list = ""] = line.match(/^([^:]*):(.*)$/) ?? [];
    const name = typed?.trim().toLowerCase() === LABEL ? LABEL : typed?.trim();
    const words = list.split(list.includes(";") ? ";" : ",").map((word) => word.trim());
    const values = [...new Set(words.filter(Boolean))];
    const isNumber = list.trim().toLowerCase() === NUMBER;
    if (!name || (values.length < 2 && !isNumber))
      throw new Error(
        `“${line.trim()}” needs a name, a colon, and two values or the word ${NUMBER}.`,
      );
    if (
      ["file", "__proto__", ...fields.map((each) => each.name.toLowerCase())].includes(
        name.toLowerCase(),
      )
    )
      throw new Error(`The name “${name}” is taken.`);
    const own = labelField(model);
    const several =
      name === LABEL && own.several && values.every((each) => own.values.includes(each));
    fields.push({ name, values: isNumber ? undefined : values, several });
  }
  return fields;
}

export function editVocabulary(model, work) {
  const text = h("textarea", {
    rows: 12,
    placeholder: EXAMPLE,
    oninput: () => text.setCustomValidity(""),
  });
  text.value = asText(work.vocabulary ?? modelsVocabulary(model));
  const submit = () => {
    try {
      const fields = parsed(text.value, model);
      const isTheModels = !fields.length || text.value.trim() === asText(modelsVocabulary(model));
      work.vocabulary = isTheModels ? null : fields;
    } catch (error) {
      text.setCustomValidity(error.message);
      return text.reportValidity();
    }
    work.store();
    return true;
  };
  const help = `One on each line, such as “Shape: oval; round; irregular”, or “Depth: ${NUMBER}”. The line “${LABEL}” has the classes. Leave it empty for the model's own. What you have described stays in the table.`;
  return modal({
    title: "Vocabulary",
    body: field("Concepts and their values", text, help),
    action: "Use it",
    submit,
  });
}
