import { ask, byId, element, percent, place, say } from "./common.js";

const REFRESH_MS = 1000; // at most, however fast the visits come
const chosen = { day: "", camera: "", label: "", offset: 0 };
let version = null, page = 0, asked = 0, askedAt = -Infinity;

const dayOf = (date) => date.toLocaleDateString(undefined, { weekday: "short", year: "numeric", month: "short", day: "numeric" });
const midnight = (day, later = 0) => {
  const [year, month, date] = day.split("-").map(Number);
  return new Date(year, month - 1, date + later);
};
const sum = (counts) => counts.reduce((total, [, count]) => total + count, 0);

function choose(changes) {
  Object.assign(chosen, { offset: 0 }, changes);
  load();
}

function showChoices(key, counts) {
  const choice = (value, text, count) => element("button", {
    ariaPressed: chosen[key] === value, onclick: () => choose({ [key]: value }),
  }, `${text} \u00b7 ${count.toLocaleString()}`);
  const isListed = !chosen[key] || counts.some(([[value]]) => value === chosen[key]);
  const listed = isListed ? counts : [...counts, [[chosen[key]], 0]];
  const choices = listed.map(([[value], count]) => choice(value, value, count));
  byId(`by-${key}`).replaceChildren(choice("", `all ${key}s`, sum(counts)), ...choices);
  byId(`by-${key}`).hidden = !chosen[key] && counts.length < (key === "camera" ? 2 : 1);
}

function showDays(counts) {
  const days = new Map([...(chosen.day ? [[chosen.day, 0]] : []), ...counts.map(([[day], count]) => [day, count])]);
  const options = [...days].sort().reverse().map(([day, count]) => new Option(`${dayOf(midnight(day))} \u00b7 ${count}`, day));
  byId("day").replaceChildren(new Option("all days", ""), ...options);
  byId("day").value = chosen.day;
}

function enlarge(number, visit, detail) {
  const dialog = byId("enlarged"), [link, box, note] = ["a", ".box", "p"].map((part) => dialog.querySelector(part));
  const picture = element("img", { src: `picture?number=${number}`, alt: visit.label });
  say(dialog.querySelector("span"), visit.label);
  say(note, `${dayOf(new Date(1000 * visit.start))}, ${detail}`);
  Object.assign(link, { href: picture.src, hidden: true }).replaceChildren(picture, box);
  picture.onload = () => {
    place(box, visit.box.map((edge, i) => edge / (i % 2 ? picture.naturalHeight : picture.naturalWidth)));
    link.hidden = false;
  };
  picture.onerror = () => note.append(". Its picture is no longer kept.");
  dialog.showModal();
}

function visitItem([number, visit]) {
  const where = visit.camera === "camera" ? [] : [visit.camera];
  const facts = [new Date(1000 * visit.start).toLocaleTimeString(), ...where];
  const more = [`${visit.duration_s.toFixed(1)} s`, `${percent(visit.confidence)} sure`];
  const lines = [facts, more].map((each) => element("span", { className: "quiet" }, each.join(" \u00b7 ")));
  const picture = element("img", { src: `picture?small=1&number=${number}`, alt: "", loading: "lazy" });
  picture.onerror = () => { picture.style.visibility = "hidden"; };
  const onclick = () => enlarge(number, visit, [...facts, ...more].join(", "));
  const button = element("button", { onclick }, picture, element("div", {}, element("b", {}, visit.label), ...lines));
  return Object.assign(element("li", {}, button), { visit: visit.id });
}

function showVisits(visits) {
  // Those that are shown already are kept, so that their pictures are not fetched again.
  const shown = new Map([...byId("visits").querySelectorAll("li")].map((item) => [item.visit, item]));
  const days = new Map();
  for (const row of visits) {
    const day = dayOf(new Date(1000 * row[1].start));
    if (!days.has(day)) days.set(day, element("ul"));
    days.get(day).append(shown.get(row[1].id) ?? visitItem(row));
  }
  const lists = [...days].flatMap(([day, list]) => [element("h3", {}, day), list]);
  byId("visits").replaceChildren(...(visits.length ? lists : [element("p", { className: "quiet" }, "No visits")]));
}

function showOutages(outages) {
  byId("outages").hidden = !outages.length;
  byId("outages").querySelector("ul").replaceChildren(...outages.map(({ time, camera, reason }) =>
    element("li", {}, `${new Date(1000 * time).toLocaleString()}: ${camera} ${reason ? `is down: ${reason}` : "is back"}`)));
}

async function load() {
  const { day, ...fields } = chosen, turn = ++asked;
  const bounds = day ? { since: midnight(day) / 1000, until: midnight(day, 1) / 1000 } : {};
  const zone = { zone: Intl.DateTimeFormat().resolvedOptions().timeZone, minutes_east: -new Date().getTimezoneOffset() };
  askedAt = performance.now();
  let listing;
  try {
    listing = await ask(`history?${new URLSearchParams({ ...fields, ...bounds, ...zone })}`);
  } catch (fault) {
    version = null;
    return say(byId("history-fault"), `The visits cannot be shown. ${fault.message}`);
  }
  if (turn !== asked) return;
  const { counts } = listing, total = sum(counts.label.filter(([[label]]) => !chosen.label || label === chosen.label));
  page = listing.page;
  say(byId("history-fault"), "");
  say(byId("total"), total > page
    ? `${chosen.offset + 1} to ${chosen.offset + listing.visits.length} of ${total.toLocaleString()}` : `${total}`);
  showDays(counts.day);
  for (const key of ["camera", "label"]) showChoices(key, counts[key]);
  showVisits(listing.visits);
  showOutages(listing.outages);
  byId("newer").disabled = !chosen.offset;
  byId("older").disabled = chosen.offset + page >= total;
  byId("older").parentNode.hidden = !chosen.offset && total <= page;
}

// An older page stays as it is while it is read.
export function follow(latest) {
  const isDue = version === null || (latest !== version && !chosen.offset);
  if (isDue && performance.now() - askedAt > REFRESH_MS) {
    version = latest;
    load();
  }
}

export function forget() {
  version = null;
}

byId("day").addEventListener("change", ({ target }) => choose({ day: target.value }));
byId("newer").addEventListener("click", () => choose({ offset: Math.max(chosen.offset - page, 0) }));
byId("older").addEventListener("click", () => choose({ offset: chosen.offset + page }));
byId("enlarged").addEventListener("click", ({ target, currentTarget }) => {
  if (target === currentTarget || target.tagName === "BUTTON") currentTarget.close();
});
