// A word's attention, drawn and in words. It is a square grid, row by row, that covers the share
// `seen` of each side of the picture, about its centre.

const SHADE_SIDE = 96;
const DARKEST = 215;
const PLACES = ["top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right"];
// A place must hold this many times its even share to be worth naming.
const NOTABLE = 1.5;

/** Clear where the attention is greatest, and dark where there is none. */
export function shadeOf(attention, seen) {
  const side = Math.round(Math.sqrt(attention.length));
  const most = Math.max(...attention);
  const shade = new ImageData(SHADE_SIDE, SHADE_SIDE);
  const cell = (pixel) => (((pixel + 0.5) / SHADE_SIDE - 0.5) / seen + 0.5) * side - 0.5;
  const near = (place, at) => Math.max(0, 1 - Math.abs(Math.min(Math.max(place, 0), side - 1) - at));
  for (let pixel = 0; pixel < SHADE_SIDE ** 2; pixel++) {
    const [y, x] = [cell(Math.floor(pixel / SHADE_SIDE)), cell(pixel % SHADE_SIDE)];
    let weight = 0;
    if (Math.min(x, y) >= -0.5 && Math.max(x, y) <= side - 0.5) {
      attention.forEach((own, at) => (weight += own * near(y, Math.floor(at / side)) * near(x, at % side)));
    }
    shade.data[4 * pixel + 3] = DARKEST * (1 - weight / most);
  }
  return shade;
}

/** For those who can't see the shade: the ninth of the picture that holds most, and how much. */
export function placeOf(attention, seen) {
  const shares = sharesOf(attention, seen);
  const most = Math.max(...shares);
  const at = shares.indexOf(most);
  const [place, percent] = [PLACES[at], Math.round(100 * most)];
  if (most < NOTABLE * sharesOf(attention.map(() => 1), seen)[at]) return "The model looked all over the picture.";
  if (most > 0.5) return `The model looked mostly at the ${place} (${percent}% of its attention).`;
  return `The model looked at several places; the ${place} had the largest share (${percent}%).`;
}

/** A cell that lies across a boundary is divided by area. */
function sharesOf(attention, seen) {
  const side = Math.round(Math.sqrt(attention.length));
  const edge = (cell) => (cell / side - 0.5) * seen + 0.5;
  const overlap = (cell, third) =>
    (Math.max(0, Math.min(edge(cell + 1), (third + 1) / 3) - Math.max(edge(cell), third / 3)) * side) / seen;
  const total = attention.reduce((sum, own) => sum + own);
  return PLACES.map((_, place) => {
    const within = (at) => overlap(Math.floor(at / side), Math.floor(place / 3)) * overlap(at % side, place % 3);
    return attention.reduce((sum, own, at) => sum + own * within(at), 0) / total;
  });
}
