// The commands that turn a download into a corrected model.

import { getFromModel } from "../api.js";
import { fill, h } from "../dom.js";
import { draftFor } from "../draft.js";
import { field, hint } from "../parts.js";
import { watch } from "../state.js";

/** A leading ~ stays outside the quotes, where the shell makes it the home folder. */
function quoted(word) {
  const [, home = "", rest] = word.match(/^(~[\w-]*(?:\/|$))?(.*)$/s);
  return home + (/^[\w./-]*$/.test(rest) ? rest : `'${rest.replaceAll("'", "'\\''")}'`);
}

export const commandLine = (words) =>
  h(
    "code",
    "conceptlens",
    words.map((word) => [" ", h("span.word", quoted(word))]),
    "\n",
  );

/** Six digits that change with the feedback, so that no round meets an earlier one's files. */
function mark(draft) {
  let sum = 0;
  for (const character of draft.fileText()) sum = (sum * 131 + character.codePointAt(0)) % 0xfffffd;
  return sum.toString(16).padStart(6, "0");
}

export const fileName = (draft) => `feedback-${mark(draft)}.json`;

const needsImages = (draft) => draft.rules().some((rule) => rule.images || rule.boxes);

function commands(draft, { bundle, annotations }) {
  const name = `${draft.model.name.replace(/^-+|-[0-9a-f]{6}$/g, "")}-${mark(draft)}`;
  const names = annotations ? ["--annotations", annotations] : [];
  const data = ["--data", draft.typed.data || "DATA"];
  const images = needsImages(draft) ? ["--images", draft.typed.images || "IMAGES"] : [];
  return [
    [
      "revise",
      bundle,
      "--feedback",
      fileName(draft),
      ...data,
      ...images,
      ...(draft.model.lineage.used_boxes ? ["--boxes", "BOXES.csv"] : []),
      ...names,
      "--out",
      `runs/${name}`,
    ],
    ["export", `runs/${name}`, "--out", name],
    ["serve", name, ...names],
  ];
}

export function commandList(model, signal) {
  const draft = draftFor(model);
  let origin = { bundle: "BUNDLE" };
  const [lines, unknown] = [
    h("pre", { tabindex: 0 }),
    hint("BUNDLE is the served model's folder."),
  ];
  const path = (key, name, placeholder) => {
    const oninput = (event) => draft.type(key, event.target.value.trim());
    return field(name, h("input.small", { value: draft.typed[key], placeholder, oninput }));
  };
  const images = path("images", "Folder with the images that you used", "IMAGES");
  const show = () => {
    images.hidden = !needsImages(draft);
    fill(lines, commands(draft, origin).map(commandLine));
  };
  watch(["draft", "wording"], show, signal);
  const learn = async (response) => {
    origin = await response.json();
    unknown.hidden = true;
    show();
  };
  // The server tells only a key that may review.
  getFromModel(model, ["origin"], {}, signal).then(learn, () => {});
  return h(
    "div.stack.tight",
    hint(
      "The served model doesn't change. On the server's computer, beside the download, run these. Stop this server before the last.",
    ),
    path("data", "Training data", "DATA"),
    images,
    lines,
    unknown,
  );
}
