// Pictures. They are fetched rather than linked to, because a link can't carry the API key.

import { getFromModel, postJson } from "./api.js";
import { h } from "./dom.js";
import { loaded } from "./parts.js";

export const pngUrl = (base64) => `data:image/png;base64,${base64}`;

export async function pictureUrl(response) {
  const reader = new FileReader();
  reader.readAsDataURL(await response.blob());
  await new Promise((done) => reader.addEventListener("loadend", done));
  return reader.result;
}

export const picture = (src, alt) => h("img.picture", { src, alt, draggable: "false" });

/** The caption that goes with every drawn or altered picture. */
export const synthetic = (...text) =>
  h("figcaption", h("strong.synthetic", "SYNTHETIC"), " ", text);

/** A picture that the model draws by itself: a sample or a prototype. */
export const drawn = (model, path, query, alt, signal) =>
  loaded("Drawing", async () => {
    const response = await getFromModel(
      model,
      path,
      { size: 192, caption: false, ...query },
      signal,
    );
    return picture(await pictureUrl(response), alt);
  });

/** The real patches that the bundle holds of a concept. */
export const examples = (model, concept, signal) =>
  loaded("Loading", async () => {
    const response = await getFromModel(model, ["concepts", concept.id, "examples"], {}, signal);
    const alt = `Real patches of ${concept.name}`;
    return h("img.examples", { src: await pictureUrl(response), alt });
  });

/** The image as the server reads it, decoded, with that longer side. */
export async function preview(model, image, size, signal) {
  const { png } = await postJson("preview", model, image, { size }, signal);
  const decoded = picture(pngUrl(png), "The image");
  await decoded.decode();
  return decoded;
}

const PATCH_PIXELS = 192;
const PATCH_SHARE = 0.4; // of the image's side, as in a part's prototype

/** The square of a preview around a point, which is in shares of its sides. */
export function patch(decoded, [x, y], alt) {
  const { naturalWidth: width, naturalHeight: height } = decoded;
  const side = PATCH_SHARE * Math.min(width, height);
  const start = (share, whole) => Math.min(Math.max(share * whole - side / 2, 0), whole - side);
  const size = { width: PATCH_PIXELS, height: PATCH_PIXELS };
  const canvas = h("canvas.picture", { ...size, role: "img", "aria-label": alt });
  const source = [start(x, width), start(y, height), side, side];
  canvas.getContext("2d").drawImage(decoded, ...source, 0, 0, PATCH_PIXELS, PATCH_PIXELS);
  return canvas;
}
