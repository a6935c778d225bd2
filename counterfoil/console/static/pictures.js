// A picture, as it was before some work and after it.

import { bytesOf, Refusal } from "./api.js";
import { el, sizeText } from "./dom.js";

async function side(target, { location, picture }, name) {
  const title = name === "before" ? "Before" : "After";
  const figure = (about, ...content) =>
    el("figure", el("figcaption", title, " ", el("span.muted", about)), content);
  let bytes;
  try {
    bytes = await bytesOf("picture", { target, path: location, side: name });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return figure(error.message);
  }
  const src = URL.createObjectURL(new Blob([bytes], { type: picture }));
  const image = el("img", { src, alt: `The picture ${name} the change` });
  try {
    await image.decode();
    return figure(
      `${image.naturalWidth} × ${image.naturalHeight}, ${sizeText(bytes.length)}`,
      image,
    );
  } catch {
    return figure(`${sizeText(bytes.length)}, which cannot be shown as a picture`);
  } finally {
    // An <img> runs no script, and now these bytes cannot be opened in any other way.
    URL.revokeObjectURL(src);
  }
}

/** `file` is one of the net change of `target`. */
export async function pictures(target, file) {
  const sides = { created: ["after"], deleted: ["before"] }[file.action] ?? ["before", "after"];
  return el("div.pictures", await Promise.all(sides.map((name) => side(target, file, name))));
}
