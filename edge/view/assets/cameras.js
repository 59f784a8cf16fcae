import { Fault, ask, byId, element, percent, place, repeat, say } from "./common.js";
import { Masks } from "./masks.js";

const COLOURS = ["#ffc400", "#00dcff", "#ff6ec8", "#78ff78"];
const FRAME_EVERY_MS = 66, GUESSES = 3, LINE = 18;
const NOTICES = { up: "", starting: "Waiting for the first frame", ended: "Its video has ended" };
let cards = [];

const holds = (box, { box: [x0, y0, x1, y1] }) =>
  box[0] <= (x0 + x1) / 2 && (x0 + x1) / 2 <= box[2] && box[1] <= (y0 + y1) / 2 && (y0 + y1) / 2 <= box[3];

// One that its object has moved on from is not drawn, nor one of an empty scene.
function fixationsOf({ objects, fixations, state }) {
  const numbered = (boxes) => boxes.map((box, index) => ({ box, index }));
  if (!objects.length) return state === "none" ? [] : numbered(fixations);
  return objects.flatMap((object) => numbered(object.fixations).filter(({ box }) => holds(box, object)));
}

// Boxes and their text are elements, not pixels, so that they are as legible on a phone.
function marks(result, shares, { clientWidth: width, clientHeight: height }) {
  const inside = (at, room) => `${Math.max(Math.min(at, room - LINE), 0)}px`;
  const fixations = fixationsOf(result).flatMap(({ box, index }) => {
    const corners = shares(box), [x0, y0, x1, y1] = corners.map((edge, i) => edge * (i % 2 ? height : width));
    const outline = place(element("div", { className: "box" }), corners);
    const number = element("span", { className: "number" }, index + 1);
    // Each number has a place of its own, since fixations often share an edge. The name is on top.
    const inset = x1 - x0 >= 4 * LINE ? LINE : 0;
    number.style.left = inside(index % 2 ? x1 - inset : x0 + inset - LINE, width);
    number.style.top = inside(y1 - LINE * (1 + Math.floor(index / 2)), height);
    for (const mark of [outline, number]) mark.style.setProperty("--colour", COLOURS[index % COLOURS.length]);
    return [outline, number];
  });
  const objects = result.objects.flatMap((object) => {
    const [x0, y0, x1] = shares(object.box), isOnLeft = x0 + x1 < 1;
    const tag = element("span", { className: "tag" }, `${object.label} ${percent(object.confidence)}`);
    tag.style[isOnLeft ? "left" : "right"] = percent(isOnLeft ? x0 : 1 - x1);
    tag.style.top = inside(y0 * height - LINE, height);
    return [place(element("div", { className: "box object" }), shares(object.box)), tag];
  });
  return [...fixations, ...objects];
}

class Card {
  constructor(name, everyMs) {
    this.node = byId("camera").content.firstElementChild.cloneNode(true);
    Object.assign(this, { name, seen: -1, isUp: false, masks: new Masks(this.node, name) });
    say(this.part(".name"), name);
    this.part("canvas").ariaLabel = `The picture of ${name}`;
    new IntersectionObserver((entries) => { this.isInView = entries.at(-1).isIntersecting; }).observe(this.node);
    byId("cameras").append(this.node);
    repeat(() => this.nextFrame(), everyMs, () => this.node.isConnected);
  }

  part(selector) {
    return this.node.querySelector(selector);
  }

  notify(notice) {
    this.isUp = !notice;
    say(this.part(".notice"), notice);
    if (notice) {
      this.seen = -1;
      for (const part of [".state", ".guesses", ".looks"]) this.part(part).replaceChildren();
    }
  }

  show(camera) {
    Object.assign(this.part(".pill"), { textContent: camera.connection, className: `pill ${camera.connection}` });
    this.part(".name").title = camera.source;
    this.notify(NOTICES[camera.connection] ?? `The camera is down: ${camera.fault}`);
    const pace = `${camera.fps.toFixed(1)} fps \u00b7 ${camera.observations} observations \u00b7 ${camera.dropped} dropped`;
    say(this.part(".pace"), this.isUp ? pace : "");
  }

  async nextFrame() {
    if (!this.isUp || !this.isInView) return;
    const read = async (response) => response.status === 200 && [
      JSON.parse(decodeURIComponent(response.headers.get("X-Frame"))),
      await createImageBitmap(await response.blob()),
    ];
    try {
      const frame = await ask(`frame?${new URLSearchParams({ camera: this.name, seen: this.seen })}`, { read });
      if (frame && this.isUp) this.draw(...frame);
    } catch (fault) {
      if (!(fault instanceof Fault)) throw fault;
      this.notify(fault.message);
    }
  }

  draw({ result, masks, place: [left, top, width, height] }, picture) {
    const canvas = Object.assign(this.part("canvas"), { width: picture.width, height: picture.height });
    canvas.getContext("2d").drawImage(picture, 0, 0);
    picture.close();
    this.seen = result.frame;
    this.part(".picture").style.setProperty("--shape", width / height);
    const within = (box) => box.map((edge, i) => Math.min(edge / (i % 2 ? height : width), 1));
    const shares = (box) => within(box.map((edge, i) => edge - (i % 2 ? top : left)));
    this.part(".looks").replaceChildren(...marks(result, shares, canvas));
    this.masks.update({ configured: masks.map(within) });
    const guesses = result.state === "none" ? [] : result.top.slice(0, GUESSES);
    say(this.part(".state"), result.state);
    say(this.part(".guesses"), guesses.map((guess) => `${guess.label} ${percent(guess.confidence)}`).join(" \u00b7 "));
  }
}

export function show({ status: { cameras }, masks, keeps_masks: areKept }) {
  const names = (each) => JSON.stringify(each.map(({ name }) => name));
  if (names(cameras) !== names(cards)) {
    byId("cameras").replaceChildren();
    cards = cameras.map(({ name }) => new Card(name, FRAME_EVERY_MS * Math.ceil(cameras.length / 2)));
  }
  cards.forEach((card, index) => {
    card.show(cameras[index]);
    card.masks.follow(masks[index], areKept);
  });
}

export function showOutage(notice) {
  for (const card of cards) card.notify(notice);
}
