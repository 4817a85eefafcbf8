// What is known of a picture: its state in words, and its place in filters and orders.
//
// A picture is the server's record, with `selected`, `saving` (changes on their way), and `draft`
// and `trouble` (text that wasn't saved, and why).

export const LOW_CONFIDENCE = 0.1;

export const hasCaption = (it) => it.captions.some((text) => text.trim());
export const isReviewed = (it) => Boolean(it.state) && it.state !== "replaced";
const isMissing = (it) => !hasCaption(it) && !isReviewed(it);
const isUnsure = (it) => !it.state && hasCaption(it) && it.confidence < LOW_CONFIDENCE;

export const FILTERS = {
  "All pictures": () => true,
  "To review": (it) => !isReviewed(it),
  "No caption": isMissing,
  Unsure: isUnsure,
  Accepted: (it) => it.state === "accepted",
  Corrected: (it) => it.state === "corrected" || it.state === "replaced",
  Decorative: (it) => it.state === "decorative",
};

// The words, and the kind that colours them.
export function stateOf(it) {
  if (it.trouble) return ["Not saved", "bad"];
  if (it.fault) return ["Can’t be changed", "bad"];
  if (it.state === "replaced") return ["Replaced, to review", "open"];
  if (it.state) return [it.state[0].toUpperCase() + it.state.slice(1), "done"];
  if (!hasCaption(it)) return ["No caption", "bad"];
  if (it.confidence === undefined) return ["To review", "open"];
  const confidence = it.confidence.toFixed(2);
  return isUnsure(it) ? [`Unsure, ${confidence}`, "bad"] : [`Confidence ${confidence}`, "open"];
}

function need(it) {
  if (isReviewed(it)) return 3;
  return hasCaption(it) ? (it.confidence ?? 2) : -1;
}

export const ORDERS = {
  need: (one, other) => need(one) - need(other) || one.place - other.place,
  file: (one, other) => one.place - other.place,
};

const folded = (text) => text.normalize("NFC").toLowerCase();

const FIELDS = {
  caption: (it) => it.captions,
  keyword: (it) => it.keywords ?? [],
  name: (it) => [it.name],
};
const everyField = (it) => Object.values(FIELDS).flatMap((field) => field(it));
const TERM = /(-?)(?:(caption|keyword|name):)?(?:"([^"]*)"?|(\S+))/g;

// Every word must be there, or with a minus before it, must not. Quotes keep words together.
export function searchFor(query) {
  const terms = [...folded(query).matchAll(TERM)];
  return (it) =>
    terms.every(([, not, field, phrase, word]) => {
      const texts = (FIELDS[field] ?? everyField)(it);
      return texts.some((text) => folded(text).includes(phrase ?? word)) === !not;
    });
}
