import { ask, byId, say } from "./common.js";

const LIMITS = {
  power: ["power_w", "W", "Power"], latency: ["latency_ms", "ms", "Latency"],
  deadline: ["deadline_ms", "ms", "Deadline"], "max-temp": ["max_temp_c", "C", "Heat"],
};
const form = byId("budget"), inputs = [...form.querySelectorAll("input")], edited = new Set();
let finished = 0, sending = Promise.resolve(), confirmed = null;

export const changes = () => finished;

function reply(text, className = "quiet") {
  Object.assign(byId("reply"), { textContent: text, className });
}

export function clearReply() {
  confirmed = null;
  for (const input of inputs) input.removeAttribute("aria-invalid");
  reply("An empty field lifts its limit.");
}

export function show({ status, advice }) {
  for (const input of inputs) {
    const [field, unit] = LIMITS[input.name], value = status.budget[field];
    const usual = input.name === "max-temp" && status.max_temp_c;
    if (!edited.has(input) && input !== document.activeElement) input.value = value ? value + unit : "";
    const inForce = value ? `${value} ${unit}` : usual ? `${usual} C, the board's own` : "no limit";
    say(input.nextElementSibling, `Now ${inForce}`);
  }
  say(byId("ruling"), status.ruling ? `${LIMITS[status.ruling][2].toLowerCase()} rules` : "none binds");
  say(byId("advice"), Object.values(advice).join(" "));
  if (confirmed && confirmed !== JSON.stringify(status.budget)) clearReply();
}

async function apply(texts, showState) {
  try {
    const state = await ask("budget", { body: texts });
    // What has been typed since is still to be applied.
    for (const input of inputs) if (texts[input.name] === input.value) edited.delete(input);
    clearReply();
    showState(state);
    confirmed = JSON.stringify(state.status.budget);
    if (edited.size) reply("Your latest change is not applied yet.", "warning");
    else if (Object.keys(texts).some((name) => name in state.advice)) reply("Set, but not held:", "warning");
    else reply(Object.keys(texts).length ? "Applied." : "Nothing was changed.");
  } catch (fault) {
    const outcome = fault.status ? "Nothing was changed." : "The budget may not have changed.";
    reply(`${fault.field ? `${LIMITS[fault.field][2]}: ` : ""}${fault.message} ${outcome}`, "bad");
    if (fault.field) form.elements[fault.field].setAttribute("aria-invalid", "true");
  } finally {
    finished += 1;
  }
}

export function start(showState) {
  form.addEventListener("input", ({ target }) => {
    edited.add(target);
    clearReply();
  });
  // The field keeps the focus, and so its text, while the button is pressed.
  form.querySelector("button").addEventListener("mousedown", (event) => event.preventDefault());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    // The field with the focus is not kept up to date, so what it shows may be in force no more.
    const meant = inputs.filter((input) => edited.has(input) || input === document.activeElement);
    const texts = Object.fromEntries(meant.map((input) => [input.name, input.value]));
    clearReply();
    reply("Applying\u2026");
    sending = sending.then(() => apply(texts, showState));
  });
}
