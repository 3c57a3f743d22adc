// Numbers and names as a reader sees them.

export function percent(share) {
  if (share < 0.001) return "<0.1%";
  return share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

export const roughly = (share) => `${Math.min(Math.round(100 * share), 99)}%`;

/** A probability and its threshold, with as many digits as it takes to tell them apart. */
export function percentsApart(probability, threshold) {
  let texts = [percent(probability), percent(threshold)];
  for (let digits = 2; texts[0] === texts[1] && digits < 7; digits++)
    texts = [probability, threshold].map((share) => `${(100 * share).toFixed(digits)}%`);
  return texts;
}

export function signed(value) {
  const digits = Math.abs(value).toFixed(2);
  return Number(digits) ? `${value < 0 ? "−" : "+"}${digits}` : digits;
}

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const labelText = (name) => name.replaceAll("_", " ");

export const slotText = (slot) => slot.name ?? `slot ${slot.slot}`;

export const labelsText = (names) => names.map(labelText).join(", ");

/** The server decides the words, so that the page says what the reports and the tables do. */
export const verdictText = ({ assessment }) => labelText(assessment.headline);
