// The dialog of find and replace, which shows what it will do before it does it.

const EXAMPLES = 3;
// Scripts without spaces have no edges of words to look for.
const LETTER = String.raw`(?![\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}])[\p{L}\p{M}\p{N}]`;
const NOT_INSIDE_A_WORD = `(?:(?<!${LETTER})|(?!${LETTER}))`;

const $ = (id) => document.getElementById(id);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Throws a SyntaxError for a bad regular expression.
function replacer() {
  const [find, put, isPattern] = [$("find").value.normalize("NFC"), $("put").value, $("pattern").checked];
  const keepsCapital = !$("match-case").checked;
  let source = isPattern ? new RegExp(find, "u").source : find.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  if ($("whole-words").checked) source = `${NOT_INSIDE_A_WORD}(?:${source})${NOT_INSIDE_A_WORD}`;
  const pattern = new RegExp(source, keepsCapital ? "giu" : "gu");
  return (before) => {
    const text = before.normalize("NFC");
    if (!text.trim() || text.search(pattern) < 0) return before;
    const after = text.replace(pattern, isPattern ? put : () => put).replace(/\s+/g, " ").trim();
    // Replacing "a man" in "A man rides." should leave a sentence.
    const lostCapital = keepsCapital && /^\p{Lu}/u.test(text) && !/^\p{Lu}/u.test(find);
    return lostCapital ? after.replace(/^\p{Ll}/u, (letter) => letter.toUpperCase()) : after;
  };
}

function changesTo(pictures) {
  if (!$("find").value) return [];
  const replaced = replacer();
  return pictures
    .map((picture) => ({ picture, captions: picture.captions.map(replaced) }))
    .filter(({ picture, captions }) => captions.some((text, at) => text !== picture.captions[at]));
}

function example({ picture, captions }) {
  const at = captions.findIndex((text, place) => text !== picture.captions[place]);
  const [item, before, after] = ["li", "del", "ins"].map((tag) => document.createElement(tag));
  [before.textContent, after.textContent] = [picture.captions[at], captions[at]];
  before.dir = after.dir = "auto";
  item.append(before, after);
  return item;
}

export function askToReplace(pictures, scope, onReplace) {
  const dialog = $("replacing");
  const preview = () => {
    let changes = [];
    try {
      changes = changesTo(pictures);
      const found = `This changes ${counted(changes.length, "picture")}.`;
      $("matches").textContent = $("find").value ? found : "";
    } catch (error) {
      $("matches").textContent = error.message;
    }
    $("examples").replaceChildren(...changes.slice(0, EXAMPLES).map(example));
    $("replace-all").disabled = !changes.length;
  };
  dialog.oninput = preview;
  dialog.onsubmit = () => onReplace(changesTo(pictures));
  $("scope").textContent = scope;
  preview();
  dialog.showModal();
  $("find").select();
}
