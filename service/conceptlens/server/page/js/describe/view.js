// The view in which an expert describes a folder of images, one after another.

import { addressed, noteAddress, viewAddress } from "../address.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { caseSoFar, ownCases, ownImages } from "../images.js";
import { chooseFolder, chooseImages } from "../intake.js";
import { button, empty, failed, heading, hint, modal, notice, waiting } from "../parts.js";
import { changed, watch, watchAnew } from "../state.js";
import { nextImages } from "./order.js";
import { describingSheet } from "./sheet.js";
import { editVocabulary } from "./vocabulary.js";
import { modelsVocabulary, WHERE_TO_SAVE, workFor } from "./work.js";

const FIRST_READ = 100; // images, before one of them is chosen

function tools(model, work) {
  const described = Object.values(work.rows).filter(
    ({ entries }) => Object.keys(entries).length,
  ).length;
  const discard = async () => {
    const body = h(
      "p",
      `This deletes the descriptions of ${count(described, "image")} from this browser. Download the table first if you need it.`,
    );
    if (await modal({ title: "Discard all descriptions?", body, action: "Discard them" })) {
      work.discard();
      changed("sheet");
    }
  };
  const edit = async () => (await editVocabulary(model, work)) && changed("sheet");
  const control = (text, onclick, disabled, title) =>
    button(text, onclick, { disabled, title, "data-key": text }, ".small");
  return [
    control("Add a folder", chooseFolder),
    control("Vocabulary", edit),
    control("Download the table", () => work.download(), !described, WHERE_TO_SAVE),
    control("Discard", discard, !described),
  ];
}

function progress(model, work) {
  const images = ownImages();
  const cases = images.map((image) => caseSoFar(image, model));
  const unread = cases.filter(({ error }) => error).length;
  const waiting = cases.length - unread - cases.filter(({ prediction }) => prediction).length;
  const done = Object.values(work.rows).filter((row) => row.done).length;
  return [
    `${count(done, "image")} described`,
    images.length > 0 && ` · ${images.length.toLocaleString("en")} added`,
    waiting > 0 && ` · ${waiting} still being read`,
    unread > 0 && ` · ${unread} not read`,
  ];
}

function withoutAnImage(model, work) {
  if (
    ownImages().some(
      (image) => !caseSoFar(image, model).prediction && !caseSoFar(image, model).error,
    )
  )
    return waiting("Reading the images");
  if (ownCases(model).length)
    return empty(
      "No image is left",
      hint(`Download the table. ${WHERE_TO_SAVE} Then give it to conceptlens train or adapt.`),
    );
  const again = Object.keys(work.rows).length > 0;
  return h(
    "div.empty.dropzone",
    h("h2", again ? "Add the same folder again to go on" : "Drop a folder of images to describe"),
    hint(
      "This browser keeps your descriptions and the files' names until you discard them. It keeps no images.",
    ),
    h(
      "div.actions",
      button("Choose a folder", chooseFolder, {}, ".primary"),
      button("Choose images", chooseImages),
    ),
  );
}

export function describeView(model, signal) {
  const work = workFor(model);
  const [actions, status, problem, sheet] = [
    h("div.actions"),
    h("span", { role: "status" }),
    h("div"),
    h("div"),
  ];
  const seen = [];
  let [image, queue, wanted, isChoosing] = [null, [], addressed().item, false];

  const isDone = (each) => Boolean(work.rows[each.key]?.done) || seen.includes(each);
  const open = (next) => {
    image = next ?? null;
    changed("sheet");
  };
  const chooseNext = async () => {
    if (isChoosing) return;
    isChoosing = true;
    try {
      queue = queue.filter((each) => !isDone(each));
      if (!queue.length) queue = await nextImages(model, isDone, signal);
      open(queue.shift());
    } catch (error) {
      if (error.name !== "AbortError") fill(sheet, failed(error, chooseNext));
    }
    isChoosing = false;
  };
  const go = (step) => {
    if (step < 0 && seen.length) {
      queue.unshift(image);
      open(seen.pop());
    } else if (step > 0) {
      seen.push(image);
      image = null;
      fill(sheet, waiting("Choosing the next image"));
      untilNext.abort();
      chooseNext();
    }
  };
  const start = () => {
    if (image && ownImages().includes(image)) return;
    const named = ownImages().find(({ key }) => key === wanted);
    const isRead = (each) => caseSoFar(each, model).prediction || caseSoFar(each, model).error;
    if (named && caseSoFar(named, model).prediction) {
      wanted = null;
      return open(named);
    }
    const isEnough = ownImages().every(isRead) || (!named && ownCases(model).length >= FIRST_READ);
    if (isEnough) chooseNext();
    else open(null);
  };

  let untilNext;
  const showSheet = (outer) => {
    untilNext = new AbortController();
    if (!(work.vocabulary ?? modelsVocabulary(model)).length)
      return fill(
        sheet,
        empty("This model has no vocabulary", hint("Press Vocabulary, and type in your own.")),
      );
    if (!image) return fill(sheet, withoutAnImage(model, work));
    noteAddress(viewAddress(model, "describe", image.key), Boolean(addressed().item));
    fill(
      sheet,
      describingSheet(
        model,
        work,
        caseSoFar(image, model),
        go,
        AbortSignal.any([outer, untilNext.signal]),
      ),
    );
    if (!document.activeElement.closest("dialog, nav"))
      document.getElementById("view").focus({ preventScroll: true });
    scrollTo(0, 0);
  };
  watchAnew(["sheet"], showSheet, signal);
  watch(["images"], start, signal);
  watch(["descriptions", "images"], () => fill(status, progress(model, work)), signal);
  const showTools = () => {
    fill(actions, tools(model, work));
    fill(problem, work.problem && notice("error", work.problem));
  };
  watch(["descriptions"], showTools, signal);
  return h("div.stack.tight", heading("Describe", status, actions), problem, sheet);
}
