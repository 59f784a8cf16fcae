import { ask, byId, element, percent, say } from "./common.js";

const other = byId("other"), enlarged = byId("enlarged"), reply = byId("reply");
let state = null, isBusy = false, showsWhole = false;
const leftOut = new Set();

const chosen = () => state.pictures.map(({ key }) => key).filter((key) => !leftOut.has(key));
const counted = (count) => `${count} picture${count === 1 ? "" : "s"}`;

function tell(text, isBad = false) {
  say(reply, text);
  reply.className = isBad ? "bad" : "quiet";
}

function showQuestion() {
  const count = chosen().length, has = state.pictures.length > 0;
  say(byId("question"), has ? `What ${count === 1 ? "does this picture" : `do these ${count} pictures`} show?` : "All are answered.");
  const said = `The model says ${state.label} (${percent(state.confidence)}). Click a picture to leave it out for now.`;
  say(byId("advice"), has ? said : "");
}

function enlarge({ key, name, time }) {
  say(enlarged.querySelector("span"), [name, time].filter(Boolean).join(" \u00b7 "));
  enlarged.querySelector("img").src = `picture?large=1&key=${key}`;
  enlarged.showModal();
}

function tile(picture) {
  const src = `picture?key=${picture.key}${showsWhole ? "" : "&close=1"}`;
  const button = element("button", { className: "tile" }, element("img", { src, alt: picture.name }));
  button.ariaPressed = !leftOut.has(picture.key);
  button.onclick = () => {
    if (!leftOut.delete(picture.key)) leftOut.add(picture.key);
    button.ariaPressed = !leftOut.has(picture.key);
    showQuestion();
  };
  return element("li", {}, button, element("button", { className: "enlarge", onclick: () => enlarge(picture) }, "Enlarge"));
}

function showPictures() {
  const count = state.pictures.length;
  byId("pictures").style.setProperty("--tile", `${count <= 2 ? 440 : count <= 3 ? 300 : count <= 8 ? 220 : count <= 18 ? 150 : 110}px`);
  byId("pictures").replaceChildren(...state.pictures.map(tile));
}

function show(next) {
  state = next;
  leftOut.clear();
  document.querySelector("main").hidden = false;
  Object.assign(document.querySelector("progress"), { max: state.total, value: state.total - state.left });
  say(byId("about"), `${state.total - state.left} of ${counted(state.total)} answered`);
  say(byId("command"), state.next_command);
  const choices = [...state.suggestions.map((label, index) => [index + 1, label]), [0, state.empty]];
  byId("answers").replaceChildren(...choices.map(([key, label]) =>
    element("button", { onclick: () => answer(label) }, element("kbd", {}, key), label)));
  byId("classes").replaceChildren(...state.classes.map((value) => element("option", { value })));
  byId("counts").replaceChildren(...state.counts.map(([label, count]) => element("li", {}, label, element("output", {}, count))));
  byId("undo").disabled = !state.can_undo;
  byId("skip").disabled = byId("answering").hidden = byId("whole").hidden = !state.pictures.length;
  showQuestion();
  showPictures();
}

// One request at a time, so that a second key never answers for pictures that were not yet shown.
async function change(path, body, done) {
  if (isBusy) return false;
  isBusy = true;
  try {
    show(await ask(path, { body }));
    tell(done);
    return true;
  } catch (fault) {
    tell(fault.status === 401 ? "Open the link that `foveate review` printed." : fault.message, true);
    return false;
  } finally {
    isBusy = false;
  }
}

function answer(label) {
  const keys = chosen();
  if (!keys.length) return tell("No picture is chosen.", true);
  return change("answer", { keys, label }, label === null ? "Skipped." : `Saved ${counted(keys.length)} as ${label}.`);
}

byId("undo").onclick = () => change("undo", {}, "Undone.");
byId("skip").onclick = () => answer(null);
byId("whole").onclick = () => {
  byId("whole").ariaPressed = showsWhole = !showsWhole;
  showPictures();
};
enlarged.querySelector("button").onclick = () => enlarged.close();
other.onsubmit = async (event) => {
  event.preventDefault();
  if (!await answer(other.elements.label.value)) return;
  other.reset();
  document.activeElement.blur();
};

const KEYS = {
  u: () => byId("undo").click(),
  s: () => byId("skip").click(),
  w: () => byId("whole").click(),
  n: () => other.elements.label.focus(),
  0: () => answer(state.empty),
};
addEventListener("keydown", (event) => {
  if (event.target === other.elements.label) return event.key === "Escape" && event.target.blur();
  if (!state || enlarged.open || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const label = state.suggestions[event.key - 1], action = label ? () => answer(label) : KEYS[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});

history.replaceState(null, "", location.pathname);
await change("group", undefined, "");
