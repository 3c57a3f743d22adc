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

export function verdictText({ labels, predicted }) {
  if (!labels.length) return "Concepts only";
  return predicted.map(labelText).join(", ") || "No finding";
}
