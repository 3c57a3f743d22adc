// The dialog for the name and the note of a concept or a slot.

import { getJson, modelPath, patch } from "./api.js";
import { fill, h } from "./dom.js";
import { failed, field, modal, notice } from "./parts.js";
import { changed } from "./state.js";

const FIELDS = ["name", "note"];

/** `slot` is a slot's number, or undefined for the concept itself. */
export async function editName(model, id, slot) {
  const isSlot = slot !== undefined;
  const entryIn = ({ concepts }) => {
    const concept = concepts.find((each) => each.id === id);
    return isSlot ? concept.slots[slot] : concept;
  };
  const entry = entryIn(model);
  const refresh = async () => {
    const { name, note, model_labelled, etag } = entryIn(await getJson(modelPath(model)));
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

  const showConflict = async (edited, send) => {
    await refresh();
    for (const key of FIELDS) if (!edited.includes(key)) inputs[key].value = stored(key);
    const theirs = h(
      "dl",
      h("dt", "Their name"),
      h("dd", stored("name") || "none"),
      h("dt", "Their note"),
      h("dd", stored("note") || "none"),
    );
    fill(
      problem,
      notice(
        "warning",
        h("strong", "Someone else changed this meanwhile. "),
        "Yours isn't saved yet.",
        theirs,
      ),
    );
    send.textContent = "Save mine instead";
  };

  const save = async (send) => {
    // Only what was edited is sent, so that a new note leaves a name marked as model-labelled.
    const edited = FIELDS.filter((key) => inputs[key].value.trim() !== stored(key).trim());
    if (!edited.length) return true;
    const changes = Object.fromEntries(
      edited.map((key) => [key, inputs[key].value.trim() || null]),
    );
    try {
      await patch(
        modelPath(model, "concepts", id, ...(isSlot ? ["slots", slot] : [])),
        changes,
        entry.etag,
      );
    } catch (error) {
      if (error.code !== "stale") throw error;
      await showConflict(edited, send);
      return false;
    }
    await refresh();
    return true;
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
