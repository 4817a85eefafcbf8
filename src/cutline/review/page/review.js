// The page. A change shows at once and is saved behind it; one that is refused stays as a draft.

import { List, showState } from "./list.js";
import { FILTERS, ORDERS, hasCaption, isReviewed, searchFor } from "./pictures.js";
import { askToReplace, counted } from "./replace.js";
import { Pictures, Refusal, Server, pause } from "./server.js";

const POLL_MILLISECONDS = 1000;
const AHEAD = 3;

const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

const server = new Server();
const photos = new Pictures(server, "large", 12);
const list = new List($("list"), $("row"), new Pictures(server, "small", 400), onRowClick);
const byId = new Map();
let since = 0;
let wakeWatcher = () => {};
// The picture in the editor, the captions that it had then, and the same as text boxes spell them.
let editing = { picture: undefined, was: [], untouched: [] };

// Showing

function say(text) {
  $("status").textContent = text;
}

const boxes = () => [...$("captions").children];
const typed = () => boxes().map((box) => box.value);
const isEdited = () => !same(typed(), editing.untouched);
const isTyping = () => $("captions").contains(document.activeElement);

function arrange(stayOn) {
  const [wanted, found] = [FILTERS[$("filter").value], searchFor($("search").value)];
  list.pictures = [...byId.values()].filter((it) => it === stayOn || (wanted(it) && found(it)));
  list.pictures.sort(ORDERS[$("order").value]);
  show(Math.max(0, list.pictures.indexOf(stayOn)));
  showTotals();
}

function show(at) {
  const any = list.pictures.length > 0;
  $("current").hidden = $("list").hidden = !any;
  $("nothing").hidden = any;
  list.goTo(at);
  if (!any) return;
  showCurrent();
  showPhoto(list.current);
  wakeWatcher();
}

async function showPhoto(picture) {
  // A caption must never stand under the picture before its own.
  if ($("photo").dataset.id !== picture.id) $("photo").hidden = $("no-photo").hidden = true;
  const { image, fault } = await photos.get(picture.id);
  if (picture !== list.current) return;
  if (image) $("photo").src = image.src;
  $("photo").dataset.id = picture.id;
  $("photo").hidden = !image;
  $("no-photo").hidden = !fault;
  $("no-photo").textContent = fault ?? "";
  for (const next of list.pictures.slice(list.at + 1, list.at + 1 + AHEAD)) {
    if (picture === list.current) await photos.get(next.id);
  }
}

function showCurrent() {
  const picture = list.current;
  if (!picture) return;
  const isStale = !same(picture.captions, editing.was) && !isEdited();
  if (picture !== editing.picture || isStale) fillEditor(picture);
  $("name").textContent = picture.name;
  showState($("state"), picture);
  $("trouble").textContent = picture.trouble ?? picture.fault ?? "";
  $("trouble").hidden = !$("trouble").textContent;
  $("decorative").ariaPressed = picture.state === "decorative";
  $("accept").firstChild.textContent = isEdited() ? "Save" : "Accept";
  $("saved-in").textContent = `Changes go to ${picture.saved_in}`;
  const keywords = (picture.keywords ?? []).map((it) => make("li", { textContent: it, dir: "auto", className: "tag" }));
  $("keywords").replaceChildren(...keywords);
  showOthers(picture.others ?? []);
}

function showOthers(others) {
  const buttons = [...$("others").children];
  if (same(others, buttons.map((it) => it.value))) return;
  if (buttons.includes(document.activeElement)) focusList();
  $("others").replaceChildren(
    ...others.map((text, at) => {
      const button = make("button", { type: "button", value: text, onclick: () => take(at) });
      button.append(make("kbd", { textContent: at + 1 }), " ", make("bdi", { textContent: text }));
      return button;
    }),
  );
}

function fillEditor(picture) {
  const [wasTyping, count] = [isTyping(), picture.captions.length];
  while (boxes().length > count) $("captions").lastChild.remove();
  while (boxes().length < count) $("captions").append(make("textarea", { dir: "auto", className: "caption" }));
  boxes().forEach((box, at) => {
    box.value = picture.captions[at];
    box.rows = count > 1 ? 1 : 2;
    box.readOnly = Boolean(picture.fault);
    box.ariaLabel = count > 1 ? `Caption ${at + 1} of ${picture.name}` : `Caption of ${picture.name}`;
    box.placeholder = "Describe the picture for someone who can’t see it";
  });
  editing = { picture, was: picture.captions, untouched: typed() };
  picture.draft?.forEach((text, at) => at < count && (boxes()[at].value = text));
  if (wasTyping) edit();
}

function showTotals() {
  const all = [...byId.values()];
  const count = (fits) => all.filter(fits).length;
  const [reviewed, selected] = [count(isReviewed), count((it) => it.selected)];
  $("tally").textContent = `${reviewed.toLocaleString("en")} of ${all.length.toLocaleString("en")} reviewed`;
  Object.assign($("progress"), { max: all.length, value: reviewed, hidden: false });
  for (const option of $("filter").options) {
    const text = `${option.value} (${count(FILTERS[option.value]).toLocaleString("en")})`;
    if (option.text !== text) option.text = text;
  }
  const chosen = selected ? `, ${selected.toLocaleString("en")} selected` : "";
  $("shown").textContent = counted(list.pictures.length, "picture") + chosen;
  const unsaved = all.filter((it) => it.trouble);
  $("unsaved").hidden = !unsaved.length;
  const text = unsaved.length > 1 ? `${counted(unsaved.length, "change")} weren’t saved.` : `The change to ${unsaved[0]?.name} wasn’t saved.`;
  if ($("unsaved").firstElementChild.textContent !== text) $("unsaved").firstElementChild.textContent = text;
}

function showAll() {
  list.draw();
  showCurrent();
  showTotals();
}

function showNotes(notes) {
  if (same(notes, [...$("notes").children].map((it) => it.textContent))) return;
  $("notes").replaceChildren(...notes.map((textContent) => make("p", { textContent })));
}

server.onStateChange = () => {
  const waiting = server.waiting
    ? `Keep this page open: ${counted(server.waiting, "change")} will be saved when it is back.`
    : "Nothing is waiting to be saved.";
  $("offline").textContent = `The server doesn’t answer. Run the same cutline review again. ${waiting}`;
  $("offline").hidden = server.reachable;
};

// Changing

function learn(records) {
  for (const record of records) {
    const picture = byId.get(record.id);
    if (!picture) continue;
    picture.saved = record;
    if (picture.saving) continue;
    for (const key of ["state", "confidence", "others", "keywords", "fault"]) delete picture[key];
    Object.assign(picture, record);
  }
}

// Each change is { picture, captions, state }, and `was` if it was made from older captions.
async function save(changes, done) {
  const sent = changes.map(({ picture, captions, state, was = picture.captions }) => {
    Object.assign(picture, { captions, state, saving: picture.saving + 1 });
    picture.draft = picture.trouble = undefined;
    return { id: picture.id, was, captions, state };
  });
  if (changes.some((it) => it.picture === editing.picture)) fillEditor(editing.picture);
  say("Saving…");
  showAll();
  let failures;
  let records = changes.map((it) => it.picture.saved);
  try {
    ({ failures, pictures: records } = await server.send("changes", { changes: sent }));
  } catch (error) {
    failures = Object.fromEntries(sent.map((it) => [it.id, error.message]));
  }
  for (const { picture, captions } of changes) {
    picture.saving--;
    if (!failures[picture.id]) continue;
    Object.assign(picture, { draft: captions, trouble: failures[picture.id] });
    learn([picture.saved]);
  }
  learn(records);
  if (failures[editing.picture?.id] && !isEdited()) fillEditor(editing.picture);
  const failed = Object.keys(failures).length;
  if (failed) say(`${counted(failed, "change")} not saved.`);
  else if (!changes.some((it) => it.picture.saving) && server.waiting <= 1) say(done);
  showAll();
}

function saveCurrent(state, captions = typed()) {
  const { picture, was, untouched } = editing;
  if (picture.fault) return say("This caption can’t be changed.");
  captions = captions.map((text, at) => (text === untouched[at] ? was[at] : text));
  save([{ picture, was, captions, state }], `Saved ${picture.name}.`);
}

// Leaving a caption saves it. A draft that was refused waits for Enter, as it may replace other text.
function keepEdit() {
  const { picture } = editing;
  if (!picture || !isEdited()) return;
  if (picture.trouble) picture.draft = typed();
  else saveCurrent("corrected");
}

function goTo(at) {
  keepEdit();
  show(at);
}

function goOn() {
  if (list.at + 1 < list.pictures.length) show(list.at + 1);
}

function accept() {
  const picture = list.current;
  if (isEdited()) saveCurrent("corrected");
  else if (picture.state === "replaced") saveCurrent("corrected");
  else if (picture.state && !picture.trouble) say(`${picture.name} is reviewed already.`);
  else if (hasCaption(picture)) saveCurrent("accepted");
  else return say("There is no caption to accept. Write one, or mark the picture as decorative.");
  goOn();
}

function take(number) {
  const text = list.current.others?.[number];
  if (text !== undefined) saveCurrent("corrected", [text, ...typed().slice(1)]);
}

function toggleDecorative() {
  const wasDecorative = list.current.state === "decorative";
  saveCurrent(wasDecorative ? null : "decorative");
  if (!wasDecorative) goOn();
}

function edit() {
  const [box] = boxes();
  box.focus();
  box.setSelectionRange(box.value.length, box.value.length);
}

function dropEdit() {
  list.current.draft = list.current.trouble = undefined;
  focusList();
  fillEditor(list.current);
  showAll();
}

async function undo() {
  keepEdit();
  say("Undoing…");
  try {
    const { pictures, failures } = await server.send("undo", {});
    learn(pictures);
    const [failure] = Object.values(failures);
    const what = pictures.length > 1 ? counted(pictures.length, "picture") : pictures[0]?.name;
    if (failure) say(`${counted(Object.keys(failures).length, "change")} not undone. ${failure}`);
    else say(what ? `Undid the change to ${what}.` : "There is nothing to undo.");
    if (pictures.length === 1) visit(byId.get(pictures[0].id));
    showAll();
  } catch (error) {
    say(error.message);
  }
}

function visit(picture) {
  if (!picture) return;
  keepEdit();
  if (list.pictures.includes(picture)) show(list.pictures.indexOf(picture));
  else arrange(picture);
}

function visitUnsaved() {
  visit([...byId.values()].find((it) => it.trouble));
}

function replace() {
  keepEdit();
  const selected = [...byId.values()].filter((it) => it.selected);
  const pictures = selected.length ? selected : list.pictures;
  const scope = `In the ${counted(pictures.length, "picture")} ${selected.length ? "selected" : "listed"}.`;
  askToReplace(pictures, scope, (changes) => {
    for (const change of changes) {
      const { state } = change.picture;
      change.state = state === "decorative" ? state : isReviewed(change.picture) ? "corrected" : "replaced";
    }
    save(changes, `Replaced in ${counted(changes.length, "picture")}.`);
  });
}

function select(from, to, selected) {
  const pictures = list.pictures.slice(Math.max(0, Math.min(from, to)), Math.max(from, to) + 1);
  for (const picture of pictures) picture.selected = selected;
  showAll();
}

function selectNone() {
  for (const picture of byId.values()) picture.selected = false;
  showAll();
}

// Keys and clicks

function focusList() {
  $("list").focus({ preventScroll: true });
}

function onRowClick(at, ticked, extending) {
  if (extending) select(list.at, at, true);
  else if (ticked) select(at, at, !list.pictures[at].selected);
  goTo(at);
}

function step(by, event) {
  if (event.shiftKey) select(list.at, list.at + by, true);
  goTo(list.at + by);
}

const toggleSelected = () => select(list.at, list.at, !list.current.selected);
const LIST_KEYS = {
  arrowdown: (event) => step(1, event),
  arrowup: (event) => step(-1, event),
  j: (event) => step(1, event),
  k: (event) => step(-1, event),
  pagedown: (event) => step(list.rowsInView, event),
  pageup: (event) => step(-list.rowsInView, event),
  home: (event) => step(-list.at, event),
  end: (event) => step(list.pictures.length, event),
  // A key that is held down mustn't pass captions that nobody saw.
  enter: (event) => event.repeat || accept(),
  d: (event) => event.repeat || toggleDecorative(),
  e: edit,
  x: toggleSelected,
  " ": toggleSelected,
  escape: selectNone,
  "/": () => $("search").select() ?? $("search").focus(),
  f: () => $("filter").focus(),
  r: replace,
  u: undo,
  n: visitUnsaved,
  "?": () => $("keys").showModal(),
  "ctrl+z": undo,
  "ctrl+a": () => select(0, list.pictures.length, true),
};
for (let number = 1; number <= 9; number++) LIST_KEYS[number] = () => take(number - 1);
const EDITOR_KEYS = {
  enter: LIST_KEYS.enter,
  escape: dropEdit,
  pagedown: () => goTo(list.at + 1),
  pageup: () => goTo(list.at - 1),
};

function listen(element, keys) {
  element.addEventListener("keydown", (event) => {
    // While an input method is composing, Enter and Esc are its own. Safari says so by 229.
    if (event.isComposing || event.keyCode === 229 || event.altKey) return;
    const action = keys[(event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action(event);
  });
}

listen($("list"), LIST_KEYS);
listen($("captions"), EDITOR_KEYS);
listen($("search"), { enter: focusList, arrowdown: focusList, escape: clearSearch });
for (const id of ["filter", "order"]) listen($(id), { escape: focusList });
$("captions").addEventListener("input", showCurrent);

function rearrange() {
  keepEdit();
  arrange();
}

function clearSearch() {
  $("search").value = "";
  keepEdit();
  arrange(list.current);
  focusList();
}

$("search").oninput = $("filter").onchange = $("order").onchange = rearrange;
for (const [id, action] of Object.entries({
  accept,
  edit,
  replace,
  undo,
  decorative: toggleDecorative,
  previous: () => goTo(list.at - 1),
  next: () => goTo(list.at + 1),
  help: LIST_KEYS["?"],
})) {
  // After a click with the mouse, the list's keys work again.
  $(id).onclick = (event) => (event.detail && focusList(), action());
}
$("unsaved").querySelector("button").onclick = () => (visitUnsaved(), edit());
$("frame").onclick = focusList;
for (const button of document.querySelectorAll(".close")) {
  button.onclick = () => button.closest("dialog").close();
}
addEventListener("beforeunload", (event) => {
  const hasDrafts = [...byId.values()].some((it) => it.trouble);
  if (server.waiting || isEdited() || hasDrafts) event.preventDefault();
});

// Opening, and watching for what the model or another program changes

async function watch() {
  for (;;) {
    await Promise.race([pause(POLL_MILLISECONDS), new Promise((wake) => (wakeWatcher = wake))]);
    if (document.hidden || server.waiting) continue;
    const near = list.pictures.slice(list.at, list.at + 1 + AHEAD).map((it) => it.id);
    const wasReachable = server.reachable;
    try {
      learnNews(await server.ask(`news?${new URLSearchParams({ since, near })}`));
      if (!wasReachable || !$("no-photo").hidden) list.current && showPhoto(list.current);
    } catch (error) {
      if (error instanceof Refusal) say(error.message);
    }
  }
}

function learnNews(news) {
  since = news.revision;
  showNotes(news.notes);
  // An answer to a save may have overtaken this one.
  const records = news.pictures.filter((it) => it.revision > byId.get(it.id)?.saved.revision);
  if (!records.length) return;
  const [picture, before] = [list.current, list.current?.captions];
  learn(records);
  if (picture && !same(picture.captions, before)) say(`Another program changed the caption of ${picture.name}.`);
  // What has been passed, and what comes next, stay where they are.
  const rest = list.pictures.splice(list.at + 2).sort(ORDERS[$("order").value]);
  list.pictures = list.pictures.concat(rest);
  showAll();
}

async function open() {
  let opened;
  try {
    opened = await server.ask("pictures");
  } catch (error) {
    $("sign-in").hidden = error.status !== 401;
    if (error.status !== 401) return say(`${error.message}. Reload this page to try again.`);
    say(server.token ? "That isn’t this server’s token." : "");
    return $("token").select() ?? $("token").focus();
  }
  opened.pictures.forEach((it, place) => byId.set(it.id, { ...it, saved: it, place, saving: 0 }));
  since = opened.revision;
  document.title = `Review ${opened.name}`;
  $("data").textContent = opened.name;
  $("filter").append(...Object.keys(FILTERS).map((value) => make("option", { value })));
  $("sign-in").hidden = true;
  $("desk").hidden = false;
  showNotes(opened.notes);
  say("Each change is saved at once.");
  arrange();
  focusList();
  watch();
  wakeWatcher();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", (server.token = $("token").value.trim().replace(/[^!-~]/g, "?")));
  open();
};
open();
