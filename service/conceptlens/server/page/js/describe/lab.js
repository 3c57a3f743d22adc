// Images from another laboratory: how they differ, a few labels, and the command that adapts.

import { viewAddress } from "../address.js";
import { getFromModel } from "../api.js";
import { fill, h } from "../dom.js";
import { commandLine } from "../feedback/commands.js";
import { count, labelText } from "../format.js";
import { ownCases } from "../images.js";
import { chooseFolder } from "../intake.js";
import { button, card, choice, empty, heading, hint, notice } from "../parts.js";
import { picture } from "../pictures.js";
import { changed, watch } from "../state.js";
import { labelField, WHERE_TO_SAVE, workFor } from "./work.js";

const LEAST_IMAGES = 3;
const WANTED = 5; // of each label
const AT_A_TIME = 60;

/** Says how the images differ from the model's own, if most are unfamiliar. */
function howTheyDiffer(model) {
  const cases = ownCases(model);
  const unfamiliar = cases.filter(({ prediction }) => prediction.familiar === false);
  if (cases.length < LEAST_IMAGES || 2 * unfamiliar.length <= cases.length) return null;
  const words = unfamiliar.flatMap(({ prediction }) => prediction.differences ?? []);
  const common = [...Map.groupBy(words, String)].filter(
    ([, each]) => 2 * each.length >= unfamiliar.length,
  );
  const list = new Intl.ListFormat("en-GB").format(common.map(([word]) => word));
  return `${unfamiliar.length} of your ${count(cases.length, "image")} are unfamiliar to ${model.name}.${list && ` They are ${list} than its own.`}`;
}

export function anotherLabNotice(model, signal) {
  const place = h("div.lab-notice.on-screen");
  const canAdapt = model.kind === "parts";
  const link = h(
    "a.button.small",
    { href: viewAddress(model, "lab") },
    "From another lab? Adapt the model",
  );
  const show = () => {
    const text = howTheyDiffer(model);
    if (text !== place.dataset.text)
      fill(place, text && notice("info", h("span", text, " "), canAdapt && link));
    place.dataset.text = text;
  };
  watch(["images"], show, signal);
  return place;
}

function commandCard(model, work, signal) {
  const lines = h("pre", { tabindex: 0 });
  const out = `${model.name.replace(/^-+/, "")}-local`;
  const show = ({ bundle, annotations }) => {
    const names = annotations ? ["--annotations", annotations] : [];
    fill(
      lines,
      [
        ["adapt", "labels.csv", "--model", bundle, ...names, "--out", out],
        ["serve", out],
      ].map(commandLine),
    );
  };
  show({ bundle: model.name });
  getFromModel(model, ["origin"], {}, signal).then(
    async (response) => show(await response.json()),
    () => {},
  );
  const save = () => work.download(ownCases(model).map(({ image }) => image));
  const section = card(
    "Then adapt",
    button("Download the table", save, {}, ".primary"),
    hint(
      `${WHERE_TO_SAVE} Run these there, on a computer that has the model. It takes about a minute, and uses the unlabelled images too.`,
    ),
    lines,
  );
  section.classList.add("feedback");
  return section;
}

export function labView(model, signal) {
  const [work, field] = [workFor(model), labelField(model)];
  const [subtitle, counts, tiles] = [
    h("span"),
    h("div.actions", { role: "status" }),
    h("div.stack.tight"),
  ];
  const labelsOf = ({ image }) => work.entry(image, field)?.values ?? [];
  let shown = AT_A_TIME;
  const tile = (found) => {
    const set = (value) => {
      work.put(found.image, field, value ? [value] : []);
      work.store();
    };
    const options = [["", "no label"], ...field.values.map((name) => [name, labelText(name)])];
    const attributes = {
      "aria-label": `Label of ${found.image.name}`,
      "data-key": found.image.key,
    };
    return h(
      "li",
      picture(found.thumbnail, found.image.name),
      choice(options, labelsOf(found)[0] ?? "", set, attributes),
    );
  };
  const showCounts = () => {
    const given = ownCases(model).flatMap(labelsOf);
    const tally = (name) => {
      const number = given.filter((each) => each === name).length;
      return h(
        `span.tag${number >= WANTED ? ".done" : ""}`,
        `${labelText(name)}: ${number} of ${WANTED}`,
      );
    };
    fill(counts, field.values.map(tally), work.problem && notice("error", work.problem));
  };
  const more = () => {
    shown += AT_A_TIME;
    changed("images");
  };
  let drawn = "";
  const showImages = () => {
    const cases = ownCases(model);
    const some = cases.slice(0, shown);
    fill(subtitle, howTheyDiffer(model), ` Label ${WANTED} of each class that you are sure of.`);
    const now = `${some.map(({ image }) => image.key)} ${cases.length > shown}`;
    if (now === drawn) return; // or an open list would close
    drawn = now;
    fill(
      tiles,
      cases.length
        ? h("ul.to-label", some.map(tile))
        : empty(
            "Add your laboratory's images",
            button("Choose a folder", chooseFolder, {}, ".primary"),
          ),
      cases.length > shown && button("Show more", more, { "data-key": "more" }, ".small"),
    );
  };
  watch(["images"], showImages, signal);
  watch(["images", "descriptions"], showCounts, signal);
  counts.classList.add("tallies");
  return h(
    "div.stack",
    heading("Another laboratory", subtitle),
    card("Label a few", counts, tiles),
    commandCard(model, work, signal),
  );
}
