// An expert's descriptions and labels. The browser keeps them, with the files' names but no image.

import { download } from "../dom.js";
import { isSupervised } from "../parts.js";
import { changed } from "../state.js";

const STORED_AS = "conceptlens.descriptions.";
const ONE_WITHOUT_GUESSES_IN = 10;
const TABLE = "labels.csv";

export const LABEL = "label";
export const NO_FINDING = "No Finding";

/** A field has a `name`, its `values` unless it is a number, and `several` if it takes several. */
export function labelField({ labels, task }) {
  const several = task === "multilabel";
  const values = labels.map(({ name }) => name).concat(several ? NO_FINDING : []);
  return { name: LABEL, values, several };
}

export const modelsVocabulary = (model) => [
  ...(model.labels.length ? [labelField(model)] : []),
  ...model.concepts
    .filter(isSupervised)
    .map(({ id, values }) => ({ name: id, values: values?.map(({ name }) => name) })),
];

/** A spreadsheet would run text that starts like a formula. */
function cell(value) {
  const text = typeof value === "string" && /^\s*[=+\-@]/.test(value) ? `'${value}` : `${value}`;
  return `"${text.replaceAll('"', '""')}"`;
}

class Work {
  constructor(model) {
    this.key = STORED_AS + model.name;
    this.load();
  }

  load() {
    const stored = JSON.parse(localStorage.getItem(this.key)) ?? {};
    /** The fields that were typed in, if any were. */
    this.vocabulary = stored.vocabulary ?? null;
    /** By an image's key: its path, whether it is `done`, and its `entries` and `guesses` by field. */
    this.rows = stored.rows ?? {};
    this.salt = stored.salt ?? crypto.getRandomValues(new Uint16Array(1))[0];
  }

  /** It throws if the browser has no room left. */
  store() {
    const { vocabulary, rows, salt } = this;
    try {
      localStorage.setItem(this.key, JSON.stringify({ format: 1, vocabulary, rows, salt }));
      this.problem = null;
    } catch {
      this.problem = "The browser has no room to keep this. Download the table before you leave.";
    }
    changed("descriptions");
  }

  discard() {
    localStorage.removeItem(this.key);
    this.load();
    changed("descriptions");
  }

  /** Guesses sway people, so a random share of the images is shown without them. */
  hidesGuesses(image) {
    return (parseInt(image.key.slice(-6), 16) + this.salt) % ONE_WITHOUT_GUESSES_IN === 0;
  }

  /** Gives `values`, a list, and `how` they came: set or confirmed. Or undefined. */
  entry(image, field) {
    const entries = this.rows[image.key]?.entries ?? {};
    return Object.hasOwn(entries, field.name) ? entries[field.name] : undefined;
  }

  row(image) {
    return (this.rows[image.key] ??= { path: image.name, entries: {}, guesses: {} });
  }

  /** It isn't stored yet. Without values, the entry is taken back. */
  put(image, field, values, how = "set") {
    const { entries } = this.row(image);
    if (values.length) entries[field.name] = { values, how };
    else delete entries[field.name];
  }

  /** Writes the table that `train` and `adapt` read. `further` images are listed without a label. */
  download(further = []) {
    const rows = Object.values(this.rows).filter(({ entries }) => Object.keys(entries).length);
    const listed = new Set(rows.map(({ path }) => path));
    const bare = further.filter(({ name }) => !listed.has(name));
    rows.push(...bare.map(({ name }) => ({ path: name, entries: {}, guesses: {} })));
    const names = new Set(rows.flatMap(({ entries }) => Object.keys(entries)));
    names.delete(LABEL);
    const text = (values = []) => (values.length === 1 ? values[0] : values.join("|"));
    const line = ({ path, entries, guesses }) => [
      `./${path}`,
      text(entries[LABEL]?.values),
      ...[...names].flatMap((name) => [
        text(entries[name]?.values),
        entries[name]?.how ?? "",
        text(guesses[name]),
      ]),
    ];
    const header = [
      "file",
      LABEL,
      ...[...names].flatMap((name) => [name, `${name} (how)`, `${name} (model's guess)`]),
    ];
    const lines = [header, ...rows.map(line)].map((each) => `${each.map(cell).join()}\r\n`);
    download(new Blob(["\ufeff", ...lines], { type: "text/csv" }), TABLE);
  }
}

const works = new Map();

export function workFor(model) {
  if (!works.has(model.name)) works.set(model.name, new Work(model));
  return works.get(model.name);
}

export const WHERE_TO_SAVE = `Save ${TABLE} beside the folder that you added, or among single files.`;

// Another tab has edited.
addEventListener("storage", () => {
  for (const work of works.values()) work.load();
  changed("descriptions");
});
