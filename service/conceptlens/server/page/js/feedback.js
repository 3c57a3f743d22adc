// The draft's rules in words, its download, and the commands that apply it.

import { download, fill, h } from "./dom.js";
import { draftFor, editing } from "./draft.js";
import { count, slotText } from "./format.js";
import { ownCases } from "./images.js";
import { button, card, hint, notice } from "./parts.js";
import { watch } from "./state.js";

function inWords(model, rule) {
  const concept = model.concepts.find(({ id }) => id === rule.concept);
  const slot = (number) => slotText(concept.slots[number]);
  const say = {
    retire: () => `Decide without “${concept.name}”`,
    forbid: () => `Never use ${slot(rule.slot)}`,
    merge: () => `Merge ${rule.slots.slice(1).map(slot).join(" and ")} into ${slot(rule.slots[0])}`,
    assign: () => `Put ${count(rule.images.length, "image")} in ${slot(rule.slot)}`,
    new_value: () =>
      `Learn ${rule.name ? `“${rule.name}”` : "a new value"} in slot ${rule.slot} from ${count(rule.images.length, "image")}`,
  };
  return h("span", h("span.id", concept.id), " ", say[rule.rule]());
}

const quoted = (word) => (/^\w[\w.-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function commands(model, file, withImages) {
  const [run, bundle] = [`runs/${model.name}-revised`, `${model.name}-revised`].map((path) =>
    path.split("/").map(quoted).join("/"),
  );
  return [
    `conceptlens revise ${quoted(model.name)} --feedback ${file} --data DATA${withImages ? " --images IMAGES" : ""} --out ${run}`,
    `conceptlens export ${run} --out ${bundle}`,
    `conceptlens serve ${bundle}`,
  ];
}

/** `revise` finds images by their digests, and a pasted one may be in no file yet. */
function pastedImages(model, digests) {
  const pasted = ownCases(model).filter(
    ({ image, sha256 }) => image.origin === "pasted" && digests.includes(sha256),
  );
  const save = ({ image }) =>
    button(`Save ${image.name}`, () => download(image.file, image.name), {}, ".small");
  return (
    pasted.length > 0 && notice("info", "Pasted images must be in IMAGES too.", pasted.map(save))
  );
}

export function feedbackCard(model, whenEmpty, signal) {
  const draft = draftFor(model);
  const file = `feedback-${model.version}.json`;
  const rules = h("div");
  const steps = h("div.stack.tight");
  const save = button("Download feedback", () => download(draft.takeFile(), file), {}, ".primary");
  const show = () => {
    const entries = draft.entries();
    const digests = entries.flatMap(({ rule }) => rule.images ?? []);
    const line = ({ rule, undo }) =>
      h(
        "li.spread",
        inWords(model, rule),
        button("Undo", editing(undo), { "data-key": "undo" }, ".quiet.small"),
      );
    fill(rules, entries.length ? h("ul.rules", entries.map(line)) : hint(whenEmpty));
    save.disabled = !entries.length;
    fill(
      steps,
      entries.length > 0 && [
        hint("The served model doesn't change. To make a corrected one, run:"),
        h(
          "pre",
          commands(model, file, digests.length > 0).map((command) =>
            h(
              "code",
              command.split(/( )/).map((word) => (word === " " ? word : h("span.word", word))),
              "\n",
            ),
          ),
        ),
        hint(
          "DATA is the training data. ",
          digests.length > 0 && "IMAGES is a folder with the images that you moved. ",
          `For a bundle of your own, write its folder in place of ${model.name}. If the server has --annotations, give it to revise too.`,
        ),
        pastedImages(model, digests),
      ],
    );
  };
  watch(["draft", "wording", "names"], show, signal);
  const section = card("Feedback", rules, save, steps);
  section.classList.add("feedback");
  return section;
}
