import { byId, say } from "./common.js";

const PLOTTED_MS = 60000, GAP_MS = 1500, AXIS = 30;
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name);
const samples = [];

export function add(status) {
  const { budget } = status, of = (limit, unit) => `${limit ? ` of ${limit}` : ""} ${unit}`;
  const isSeeing = status.cameras.some((camera) => camera.connection === "up");
  say(byId("power-now"), `${status.power_w.toFixed(1)}${of(budget.power_w, "W")}, ${status.power_source}`);
  say(byId("latency-now"), isSeeing ? status.latency_ms.toFixed(1) + of(budget.latency_ms, "ms") : "no frames");
  say(byId("tau-now"), isSeeing ? status.tau.toFixed(2) : "no frames");
  samples.push({
    time: Date.now(),
    power: [status.power_w, budget.power_w],
    latency: [isSeeing ? status.latency_ms : null, budget.latency_ms],
    tau: [isSeeing ? status.tau : null],
  });
}

function plot(name, now) {
  const canvas = byId(name), pen = canvas.getContext("2d");
  const width = canvas.clientWidth, height = canvas.clientHeight;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const highest = Math.max(0, ...samples.flatMap((sample) => sample[name].map((amount) => amount ?? 0)));
  const most = highest <= 1 ? 1 : Math.ceil(1.15 * highest);
  const span = Math.max(now - (samples[0]?.time ?? now), 10000);
  const x = (time) => width - (width - AXIS) * (now - time) / span;
  const y = (amount) => height - 6 - (height - 12) * amount / most;
  pen.font = "12px system-ui";
  for (const amount of [0, most]) {
    pen.fillStyle = colour("--quiet");
    pen.fillText(amount, 0, y(amount) + 4);
    pen.fillStyle = colour("--line");
    pen.fillRect(AXIS, y(amount), width, 1);
  }
  for (const [series, ink, dashes] of [[1, "--limit", [5, 4]], [0, "--accent", []]]) {
    pen.beginPath();
    samples.forEach((sample, index) => {
      const amount = sample[name][series], before = samples[index - 1];
      const isJoined = before?.[name][series] != null && sample.time - before.time < GAP_MS;
      if (amount != null) pen[isJoined ? "lineTo" : "moveTo"](x(sample.time), y(amount));
    });
    Object.assign(pen, { strokeStyle: colour(ink), lineWidth: 1.8 }).setLineDash(dashes);
    pen.stroke();
  }
}

export function draw() {
  const now = Date.now();
  while (samples[0]?.time < now - PLOTTED_MS) samples.shift();
  for (const name of ["power", "latency", "tau"]) plot(name, now);
}
