// The Markdown that model cards use, as elements. Links, images and HTML stay text.

import { h } from "./dom.js";
import { table } from "./parts.js";

const INLINE = /\\([^\w\s]|_)|`([^`]+)`|\*\*((?:\\.|[^\\])+?)\*\*|\*((?:\\.|[^\\*])+)\*/g;
const HEADING = /^(#{1,6}) +(.*)/;
const BULLET = /^ *[-*] +/;

export function inline(text) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const [whole, escaped, code, strong, emphasis] = match;
    parts.push(text.slice(end, match.index));
    if (escaped) parts.push(escaped);
    else if (code) parts.push(h("code", code));
    else parts.push(strong ? h("strong", inline(strong)) : h("em", inline(emphasis)));
    end = match.index + whole.length;
  }
  return [...parts, text.slice(end)];
}

const cells = (line) =>
  [...line.matchAll(/((?:\\.|[^\\|])+)\|/g)].map((match) => inline(match[1].trim()));

function block(text) {
  const lines = text.split("\n");
  const heading = text.match(HEADING);
  if (heading) return h(heading[1].length > 2 ? "h3" : "h2", inline(heading[2]));
  if (text.startsWith("|")) return table(cells(lines[0]), lines.slice(2).map(cells));
  if (BULLET.test(text)) {
    const items = text.split(new RegExp(BULLET, "m")).slice(1);
    return h(
      "ul",
      items.map((item) => h("li", inline(item))),
    );
  }
  return h("p", inline(text));
}

/** The blocks, in a list for each first- or second-level heading. */
export function sections(markdown) {
  const spaced = markdown.replaceAll("\r", "").replace(new RegExp(HEADING, "gm"), "\n$&\n");
  const found = [];
  for (const text of spaced
    .split(/\n\s*\n/)
    .map((each) => each.trim())
    .filter(Boolean)) {
    const element = block(text);
    if (element.tagName === "H2" || !found.length) found.push([]);
    found.at(-1).push(element);
  }
  return found;
}
