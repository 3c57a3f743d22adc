// Numbers and names as a reader sees them.

export function percent(share) {
  if (share < 0.001) return "<0.1%";
  return share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

export function signed(value) {
  const digits = Math.abs(value).toFixed(2);
  return Number(digits) ? `${value < 0 ? "−" : "+"}${digits}` : digits;
}

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const labelText = (name) => name.replaceAll("_", " ");

export const slotText = (slot) => slot.name ?? `slot ${slot.slot}`;

/** A slot, an activation, or what that is in a measured concept's own units. */
export function valueText({ slots, scale }, value) {
  if (slots) return slotText(slots[value]);
  if (!scale) return signed(value);
  return `${Number((scale[0] + scale[1] * value).toPrecision(4))}`.replace("-", "−");
}

export function verdictText({ labels, predicted }) {
  if (!labels.length) return "Concepts only";
  return predicted.map(labelText).join(", ") || "No finding";
}
