"use strict";
// Labels are users' text: they only ever reach the page through textContent.

const COLOURS = ["#ffc400", "#00dcff", "#ff6ec8", "#78ff78"];
const LIMITS = {
  power: ["power_w", "W"], latency: ["latency_ms", "ms"],
  deadline: ["deadline_ms", "ms"], "max-temp": ["max_temp_c", "C"],
};
const STATE_EVERY_MS = 500, FRAME_EVERY_MS = 66, PLOTTED_MS = 60000;
const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name);
const percent = (share) => `${Math.round(100 * share)}%`;
const form = byId("budget"), samples = [], edited = new Set();
let seen = -1, shownEvents = "[]";

function element(tag, text = "", ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

function drawFrame(picture, { result, place: [left, top, width] }) {
  const canvas = byId("video"), pen = canvas.getContext("2d");
  canvas.width = 960;
  canvas.height = Math.round(960 * picture.height / picture.width);
  pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
  pen.font = "bold 15px system-ui";
  pen.textAlign = "center";
  pen.lineWidth = 2.5;
  const placed = (box) => box.map((edge, i) => (edge - (i % 2 ? top : left)) * 960 / width);
  const isEmpty = result.state === "none";
  const holds = (box, { box: [x0, y0, x1, y1] }) =>
    box[0] <= (x0 + x1) / 2 && (x0 + x1) / 2 <= box[2] && box[1] <= (y0 + y1) / 2 && (y0 + y1) / 2 <= box[3];
  result.fixations.forEach((box, index) => {
    // One that its object has moved on from is not drawn, nor one of an empty scene.
    if (result.objects.length ? !result.objects.some((object) => holds(box, object)) : isEmpty) return;
    const [x0, y0, x1, y1] = placed(box);
    // Each number has its own corner, because fixations often share an edge.
    const inset = x1 - x0 >= 66 ? 22 : 0; // in a small box it would hide the subject
    const x = index % 2 ? x1 - inset : x0 + inset - 22, y = index % 4 > 1 ? y1 - inset : y0 + inset - 22;
    pen.strokeStyle = pen.fillStyle = COLOURS[index % COLOURS.length];
    pen.strokeRect(x0, y0, x1 - x0, y1 - y0);
    pen.fillRect(x, y, 22, 22);
    pen.fillStyle = "#000";
    pen.fillText(index + 1, x + 11, y + 16);
  });
  pen.textAlign = "left";
  for (const object of result.objects) {
    const [x0, y0, x1, y1] = placed(object.box), text = `${object.label} ${percent(object.confidence)}`;
    const length = pen.measureText(text).width + 12;
    const x = Math.min(x0, canvas.width - length), y = Math.max(y0 - 22, 0);
    for (const [strokeStyle, lineWidth] of [["#181818", 5], ["#fff", 2.5]]) {
      Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(x0, y0, x1 - x0, y1 - y0);
    }
    pen.fillStyle = "#181818";
    pen.fillRect(x, y, length, 22);
    pen.fillStyle = "#fff";
    pen.fillText(text, x + 6, y + 16);
  }
  byId("state").textContent = result.state;
  byId("top").replaceChildren(...(isEmpty ? [] : result.top).map((guess) => {
    const bar = element("i");
    bar.style.width = percent(guess.confidence);
    return element("li", "", element("span", guess.label), element("span", percent(guess.confidence)), bar);
  }));
}

function plot(id, value, limit, least) {
  const canvas = byId(id), pen = canvas.getContext("2d");
  const width = canvas.clientWidth, height = canvas.clientHeight, now = Date.now();
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const highest = Math.max(...samples.flatMap((s) => [value(s), limit(s) ?? 0]));
  const most = highest <= least ? least : Math.ceil(1.15 * highest);
  const span = Math.max(now - samples[0].time, 10000);
  const x = (time) => width - (width - 30) * (now - time) / span;
  const y = (amount) => height - 6 - (height - 12) * amount / most;
  pen.font = "11px system-ui";
  for (const amount of [0, most]) {
    pen.fillStyle = colour("--quiet");
    pen.fillText(amount, 0, y(amount) + 4);
    pen.fillStyle = colour("--line");
    pen.fillRect(30, y(amount), width, 1);
  }
  for (const [read, name, dashes] of [[limit, "--limit", [5, 4]], [value, "--accent", []]]) {
    pen.beginPath();
    samples.forEach((sample, index) => {
      if (read(sample) == null) return;
      const joined = index && read(samples[index - 1]) != null;
      pen[joined ? "lineTo" : "moveTo"](x(sample.time), y(read(sample)));
    });
    pen.strokeStyle = colour(name);
    pen.lineWidth = 1.8;
    pen.setLineDash(dashes);
    pen.stroke();
  }
}

function eventItem(event) {
  const isVisit = event.event === "visit";
  const when = new Date(1000 * (event.start ?? event.time)).toLocaleTimeString();
  const detail = isVisit ? `${event.duration_s.toFixed(1)} s, ${percent(event.confidence)}` : event.reason;
  const note = element("span", detail ? `${when}, ${detail}` : when);
  note.className = "quiet";
  const item = element("li", "", element("div", "", element("b", event.label ?? event.event.replace("_", " ")), note));
  if (isVisit) item.prepend(Object.assign(element("img"), { src: `snapshot?id=${encodeURIComponent(event.id)}`, alt: "" }));
  return item;
}

function showFault(pill, notice) {
  Object.assign(byId("camera"), { textContent: pill, className: notice ? "pill" : "pill up" });
  byId("notice").textContent = notice;
  if (notice) {
    byId("state").textContent = "\u00a0";
    byId("top").replaceChildren();
  }
}

function showState({ status, events }) {
  const { budget } = status, of = (limit, unit) => `${limit ? ` of ${limit}` : ""} ${unit}`;
  const notices = { up: "", starting: "Waiting for the first frame", down: `The camera is down: ${status.camera_fault}` };
  showFault(`camera ${status.camera}`, notices[status.camera]);
  byId("about").textContent = `${status.source} \u00b7 ${status.board} \u00b7 ${status.model}`;
  byId("pace").textContent = `${status.fps.toFixed(1)} fps \u00b7 ${status.fixations.toFixed(2)} fixations \u00b7 ${status.dropped} dropped`;
  const impossible = Object.keys(status.impossible).map((name) => `${name} is out of reach`);
  byId("ruling").textContent = impossible[0] ?? (status.ruling ? `${status.ruling} rules` : "none binds");
  byId("power-now").textContent = `${status.power_w.toFixed(1)}${of(budget.power_w, "W")}, ${status.power_source}`;
  byId("latency-now").textContent = status.latency_ms.toFixed(1) + of(budget.latency_ms, "ms");
  byId("tau-now").textContent = status.tau.toFixed(2);
  for (const [name, [field, unit]] of Object.entries(LIMITS)) {
    const input = form.elements[name];
    if (!edited.has(name) && input !== document.activeElement) input.value = budget[field] ? budget[field] + unit : "";
  }
  samples.push({ ...status, time: Date.now() });
  while (samples[0].time < Date.now() - PLOTTED_MS) samples.shift();
  plot("power", (s) => s.power_w, (s) => s.budget.power_w, 1);
  plot("latency", (s) => s.latency_ms, (s) => s.budget.latency_ms, 1);
  plot("tau", (s) => s.tau, () => null, 1);
  if (JSON.stringify(events) !== shownEvents) byId("events").replaceChildren(...events.map(eventItem));
  shownEvents = JSON.stringify(events);
}

async function ask(path, options) {
  const response = await fetch(path, { signal: AbortSignal.timeout(8000), ...options });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function nextFrame() {
  const response = await ask(`frame?seen=${seen}`);
  if (response.status === 204) return;
  const described = JSON.parse(decodeURIComponent(response.headers.get("X-Frame")));
  const picture = await createImageBitmap(await response.blob());
  seen = described.result.frame;
  drawFrame(picture, described);
  picture.close();
}

// A tab that is hidden asks for nothing, and so costs the camera nothing.
async function repeat(work, everyMs) {
  for (;;) {
    let waitMs = everyMs;
    const started = Date.now();
    try {
      if (!document.hidden) await work();
    } catch {
      showFault("no connection", "foveate does not answer. Trying again.");
      waitMs = 1000;
    }
    await new Promise((done) => setTimeout(done, started + waitMs - Date.now()));
  }
}

form.addEventListener("input", (event) => edited.add(event.target.name));
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries([...edited].map((name) => [name, form.elements[name].value])));
  try {
    const response = await ask("budget", { method: "POST", headers: { "Content-Type": "application/json" }, body });
    edited.clear();
    showState(await response.json());
    Object.assign(byId("reply"), { textContent: "Applied.", className: "quiet" });
  } catch (error) {
    Object.assign(byId("reply"), { textContent: error.message, className: "quiet bad" });
  }
});

history.replaceState(null, "", location.pathname); // the token is in a cookie now
repeat(async () => showState(await (await ask("state")).json()), STATE_EVERY_MS);
repeat(nextFrame, FRAME_EVERY_MS);
