// The ways in for images: choosing, dropping and pasting.

import { h } from "./dom.js";
import { addImages } from "./images.js";
import { modal } from "./parts.js";

// Without `accept`: DICOM files often have no extension.
const chooser = h("input", { type: "file", multiple: true, hidden: true });

const folderChooser = h("input", { type: "file", webkitdirectory: true, hidden: true });

export const chooseImages = () => chooser.click();
export const chooseFolder = () => folderChooser.click();

const named = (file) => ({ file, path: file.webkitRelativePath || file.name });

function addFiles(found) {
  if (found.length) addImages(found, "file");
  else
    modal({
      title: "Nothing was added",
      body: h("p", "The folder has no files."),
      action: "Close",
    });
}

async function filesBelow(entry) {
  const path = entry.fullPath.slice(1);
  if (entry.isFile) {
    // One that can't be opened is listed as empty, and so as failed.
    const file = await new Promise((resolve) =>
      entry.file(resolve, () => resolve(new File([], ""))),
    );
    return { file, path };
  }
  const reader = entry.createReader();
  const entries = [];
  for (;;) {
    const more = await new Promise((resolve) => reader.readEntries(resolve, () => resolve([])));
    if (!more.length) break;
    entries.push(...more.filter((each) => !each.name.startsWith(".")));
  }
  entries.sort((a, b) => a.name.localeCompare(b.name));
  return (await Promise.all(entries.map(filesBelow))).flat();
}

async function droppedFiles({ items }) {
  const found = [...items]
    .filter((item) => item.kind === "file")
    .map((item) =>
      item.webkitGetAsEntry()?.isDirectory
        ? filesBelow(item.webkitGetAsEntry())
        : named(item.getAsFile()),
    );
  return (await Promise.all(found)).flat();
}

export function acceptImages() {
  for (const input of [chooser, folderChooser]) {
    document.body.append(input);
    input.addEventListener("change", () => {
      const found = [...input.files].map(named).filter(({ path }) => !path.includes("/."));
      addFiles(input === chooser ? found : found.sort((a, b) => a.path.localeCompare(b.path)));
      input.value = "";
    });
  }
  addEventListener("paste", (event) => {
    if (event.target.closest?.("dialog")) return;
    addImages([...event.clipboardData.files].map(named), "pasted");
  });

  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const showTarget = (shown) => document.body.classList.toggle("dropping", shown);
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    showTarget(true);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || showTarget(false));
  addEventListener("drop", async (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    showTarget(false);
    addFiles(await droppedFiles(event.dataTransfer));
  });
}
