// Opening a picture in a browser.

const ORIENTATION = 0x0112;
// For each EXIF orientation from 2, the matrix that undoes it.
const TURNS = [[-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1], [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0]];

/** An error that trying again won't cure. */
export function pictureFault(message) {
  return Object.assign(new Error(message), { isOfThePicture: true });
}

/** `createImageBitmap`, but with a WebP's EXIF orientation too, which some browsers ignore. */
export async function upright(picture) {
  const [plain, orientation] = picture instanceof Blob ? await withoutWebPOrientation(picture) : [picture, 1];
  const bitmap = await createImageBitmap(plain).catch(async () => {
    throw pictureFault(await whyUnreadable(picture));
  });
  const turn = TURNS[orientation - 2];
  if (!turn) return bitmap;
  const { width, height } = bitmap;
  const canvas = turn[0] ? new OffscreenCanvas(width, height) : new OffscreenCanvas(height, width);
  const pen = canvas.getContext("2d");
  pen.setTransform(...turn, canvas.width / 2, canvas.height / 2);
  pen.drawImage(bitmap, -width / 2, -height / 2);
  bitmap.close();
  return canvas.transferToImageBitmap();
}

const letters = (buffer, start, length) => String.fromCharCode(...new Uint8Array(buffer.slice(start, start + length)));
const headOf = async (file) => letters(await file.slice(0, 12).arrayBuffer(), 0, 12);

/** The copy says that it is upright, so that a browser that does obey won't turn it twice. */
async function withoutWebPOrientation(file) {
  if (!/^RIFF....WEBP/s.test(await headOf(file))) return [file, 1];
  const view = new DataView(await file.arrayBuffer());
  try {
    let chunk = 12;
    while (letters(view.buffer, chunk, 4) !== "EXIF") chunk += 8 + 2 * Math.ceil(view.getUint32(chunk + 4, true) / 2);
    const tiff = chunk + (letters(view.buffer, chunk + 8, 4) === "Exif" ? 14 : 8);
    const isLittle = letters(view.buffer, tiff, 2) === "II";
    const table = tiff + view.getUint32(tiff + 4, isLittle);
    for (let entry = 0; entry < view.getUint16(table, isLittle); entry++) {
      const at = table + 2 + 12 * entry;
      if (view.getUint16(at, isLittle) !== ORIENTATION) continue;
      const orientation = view.getUint16(at + 8, isLittle);
      view.setUint16(at + 8, 1, isLittle);
      return [new Blob([view]), orientation];
    }
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // Past the end: it has no EXIF, or a damaged one.
  }
  return [file, 1];
}

async function whyUnreadable(picture) {
  const head = picture instanceof Blob ? await headOf(picture) : "";
  const format = /^(II\*\0|MM\0\*)/.test(head) ? "TIFF" : /^....ftyp(he..|m[is]f1)/s.test(head) ? "HEIC" : null;
  if (format) return `this browser can't read ${format}; save the picture as JPEG or PNG`;
  return "not a picture that this browser reads, or a damaged one";
}
