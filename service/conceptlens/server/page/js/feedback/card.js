// The edits in words, what they would change, their download, and the commands that apply them.

import { download, fill, h } from "../dom.js";
import { draftFor } from "../draft.js";
import { count, slotText } from "../format.js";
import { ownCases } from "../images.js";
import { button, card, hint, notice } from "../parts.js";
import { watch } from "../state.js";
import { commandList, fileName } from "./commands.js";
import { consequences } from "./consequences.js";

/** Where a box lies, so that two of one image can be told apart. */
function boxPlace([left, top, right, bottom]) {
  const share = (edge) => `${Math.round(100 * edge)}%`;
  return `${share((left + right) / 2)} across and ${share((top + bottom) / 2)} down`;
}

/** What an edit comes to in the file, which later edits may have changed. */
function inWords(model, draft, edit) {
  const byId = (id) => model.concepts.find((each) => each.id === id);
  const concept = byId(edit.concept);
  const slot = (number) => slotText(concept.slots[number]);
  const later = draft.edits.slice(draft.edits.indexOf(edit) + 1);
  const say = {
    endConcept() {
      const heir = draft.changes.concepts.get(edit.concept);
      return heir === null
        ? `Decide without “${concept.name}”`
        : `Merge “${concept.name}” into “${byId(heir).name}”`;
    },
    box() {
      const found = ownCases(model).find(({ sha256 }) => sha256 === edit.images[0]);
      const image = found?.image.name ?? `image ${edit.images[0].slice(0, 6)}`;
      return `A box around “${edit.name}” in ${image}, ${boxPlace(edit.box)}`;
    },
    endSlot() {
      const heir = draft.changes.slots(edit.concept).merges.get(edit.slot);
      return heir === null
        ? `Never use ${slot(edit.slot)}`
        : `Merge ${slot(edit.slot)} into ${slot(heir)}`;
    },
    move() {
      const { moves } = draft.changes.slots(edit.concept);
      const again = new Set(
        later.flatMap((each) => (each.concept === edit.concept && each.images) || []),
      );
      const left = edit.images.filter((digest) => moves.has(digest) && !again.has(digest));
      if (left.length) return `Put ${count(left.length, "image")} in ${slot(moves.get(left[0]))}`;
      return [
        h("s", `Put ${count(edit.images.length, "image")} in ${slot(edit.slot)}`),
        " (cancelled by a later edit)",
      ];
    },
    putBack: () => `Put ${count(edit.images.length, "image")} back`,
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
      inWords(model, draft, edit),
      button(
        "Undo",
        () => draft.undo((each) => each === edit),
        { "data-key": "undo" },
        ".quiet.small",
      ),
    );
  const showEdits = () =>
    fill(
      edits,
      draft.edits.length ? h("ul.rules", draft.edits.map(line)) : hint(whenEmpty),
      draft.canRedo && button("Redo", () => draft.redo(), { "data-key": "undo" }, ".small"),
    );
  const showOutcome = () => {
    const rules = draft.rules();
    const named = rules.flatMap(
      (rule) => rule.images ?? rule.boxes?.map(({ image }) => image) ?? [],
    );
    save.disabled = commands.hidden = !rules.length;
    fill(effect, rules.length > 0 && consequences(model, draft.changes));
    fill(images, aboutImages(model, new Set(named)));
  };
  watch(["draft", "names", "images"], showEdits, signal);
  watch(["draft", "images"], showOutcome, signal);
  const section = card("Feedback", edits, effect, save, commands, images);
  section.classList.add("feedback");
  return section;
}
