// The edits in words, what they would change, their download, and the commands that apply them.

import { download, fill, h } from "../dom.js";
import { draftFor } from "../draft.js";
import { count, slotText } from "../format.js";
import { ownCases } from "../images.js";
import { button, card, hint, notice } from "../parts.js";
import { watch } from "../state.js";
import { commandList, fileName } from "./commands.js";
import { consequences } from "./consequences.js";

function inWords(model, edit) {
  const byId = (id) => model.concepts.find((each) => each.id === id);
  const concept = byId(edit.concept);
  const slot = (number) => slotText(concept.slots[number]);
  const images = () => count(edit.images.length, "image");
  const merged = edit.heir !== null;
  const say = {
    endConcept: () =>
      merged
        ? `Merge “${concept.name}” into “${byId(edit.heir).name}”`
        : `Decide without “${concept.name}”`,
    box: () => `A box around “${edit.name}”`,
    endSlot: () =>
      merged ? `Merge ${slot(edit.slot)} into ${slot(edit.heir)}` : `Never use ${slot(edit.slot)}`,
    move: () => `Put ${images()} in ${slot(edit.slot)}`,
    putBack: () => `Put ${images()} back`,
  };
  return h("span", concept && [h("span.id", concept.id), " "], say[edit.kind]());
}

/** `revise` finds images by their digests, so each must be a file. */
function aboutImages(model, digests) {
  const cases = ownCases(model).filter(({ sha256 }) => digests.has(sha256));
  const pasted = cases.filter(({ image }) => image.origin === "pasted");
  const save = ({ image }) =>
    button(`Save ${image.name}`, () => download(image.file, image.name), {}, ".small");
  const away = digests.size - new Set(cases.map(({ sha256 }) => sha256)).size;
  return [
    pasted.length > 0 &&
      notice("info", "Pasted images must be in that folder too.", pasted.map(save)),
    away > 0 && hint(`The feedback names ${count(away, "image")} from before the page was loaded.`),
  ];
}

export function feedbackCard(model, whenEmpty, signal) {
  const draft = draftFor(model);
  const [edits, effect, images] = [h("div"), h("div.consequences"), h("div")];
  const commands = commandList(model, signal);
  const saveFile = () =>
    download(new Blob([draft.fileText()], { type: "application/json" }), fileName(draft));
  const save = button("Download feedback", saveFile, {}, ".primary");
  const line = (edit) =>
    h(
      "li.spread",
      inWords(model, edit),
      button(
        "Undo",
        () => draft.undo((each) => each === edit),
        { "data-key": "undo" },
        ".quiet.small",
      ),
    );
  const showEdits = () =>
    fill(edits, draft.edits.length ? h("ul.rules", draft.edits.map(line)) : hint(whenEmpty));
  const showOutcome = () => {
    const rules = draft.rules();
    const named = rules.flatMap(
      (rule) => rule.images ?? rule.boxes?.map(({ image }) => image) ?? [],
    );
    save.disabled = commands.hidden = !rules.length;
    fill(effect, rules.length > 0 && consequences(model, draft.changes));
    fill(images, aboutImages(model, new Set(named)));
  };
  watch(["draft", "names"], showEdits, signal);
  watch(["draft", "images"], showOutcome, signal);
  const section = card("Feedback", edits, effect, save, commands, images);
  section.classList.add("feedback");
  return section;
}
