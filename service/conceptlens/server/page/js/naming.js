// The dialog for the name and the note of a concept or a slot.

import { getJsonNow, modelPath, write } from "./api.js";
import { fill, h } from "./dom.js";
import { button, failed, field, modal, notice } from "./parts.js";
import { changed } from "./state.js";

const FIELDS = ["name", "note"];

/** What was typed, without the control characters that a name can't have. */
export const typedName = (input) => input.value.replace(/[\x00-\x1f\x7f]/g, " ");

/** `slot` is a slot's number, or undefined for the concept itself. */
export async function editName(model, id, slot) {
  const isSlot = slot !== undefined;
  const entryIn = ({ concepts }) => {
    const concept = concepts.find((each) => each.id === id);
    return isSlot ? concept.slots[slot] : concept;
  };
  const entry = entryIn(model);
  const adopt = ({ name, note, model_labelled, etag }) => {
    Object.assign(entry, { name, note, model_labelled, etag });
    changed("names");
  };
  const stored = (key) => (key === "name" && entry.name === id ? "" : (entry[key] ?? ""));

  const inputs = {
    name: h("input", { maxlength: 80, autocomplete: "off" }),
    note: h("textarea", { maxlength: 2000, rows: 4 }),
  };
  for (const key of FIELDS) inputs[key].value = stored(key);
  const problem = h("div");

  // Enter sends the form with the old mark, and is refused again. Only the button overwrites.
  let { etag } = entry;
  const editedFields = () =>
    FIELDS.filter((key) => inputs[key].value.trim() !== stored(key).trim());

  /** Resolves to true if the other change is this very one, whose answer was lost. */
  const showConflict = async (edited, send) => {
    adopt(entryIn(await getJsonNow(modelPath(model), { version: model.version })));
    for (const key of FIELDS) if (!edited.includes(key)) inputs[key].value = stored(key);
    if (!editedFields().length) return true;
    const theirs = h(
      "dl",
      h("dt", "Their name"),
      h("dd", stored("name") || "none"),
      h("dt", "Their note"),
      h("dd", stored("note") || "none"),
    );
    const overwrite = () => {
      etag = entry.etag;
      send.click();
    };
    fill(
      problem,
      notice(
        "warning",
        h("strong", "Someone else changed this meanwhile. "),
        "Yours isn't saved.",
        theirs,
        button("Save mine instead", overwrite, {}, ".small"),
      ),
    );
    return false;
  };

  const save = async (send) => {
    // Only what was edited is sent, so that a new note leaves a name marked as model-labelled.
    const edited = editedFields();
    if (!edited.length) return true;
    const changes = Object.fromEntries(
      edited.map((key) => [key, inputs[key].value.trim() || null]),
    );
    const path = modelPath(model, "concepts", id, ...(isSlot ? ["slots", slot] : []));
    try {
      const saved = await write("PATCH", `${path}?version=${model.version}`, changes, etag);
      const name = saved.content.name ?? (isSlot ? null : id);
      adopt({ ...saved.content, name, etag: saved.etag });
      return true;
    } catch (error) {
      if (error.code !== "stale") throw error;
      return showConflict(edited, send);
    }
  };

  await modal({
    title: isSlot ? `Name slot ${slot} of ${id}` : `Name concept ${id}`,
    body: [
      field(
        "Name",
        inputs.name,
        entry.model_labelled && "A model chose this name. If you change it, the mark goes.",
      ),
      field(
        "Note",
        inputs.note,
        "Everyone who uses this model sees both. Don't write anything about a patient.",
      ),
      problem,
    ],
    action: "Save",
    submit: (send) =>
      save(send).catch((error) => {
        fill(problem, failed(error));
        return false;
      }),
  });
}
