// Labels and names are users' text: they only ever reach the page as text nodes.

const PATIENCE_MS = 8000;
export const byId = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Screen readers would announce a text again, even if it is the same.
export function say(where, text) {
  if (where.textContent !== text) where.textContent = text;
}

// `corners` are shares of the parent's width and height.
export function place(box, [x0, y0, x1, y1]) {
  const [left, top, width, height] = [x0, y0, x1 - x0, y1 - y0].map((share) => `${100 * share}%`);
  Object.assign(box.style, { left, top, width, height });
  return box;
}

// Its `status` is 0 where foveate did not answer. Its `field` is the one that was refused.
export class Fault extends Error {
  constructor(message, status = 0, field = null) {
    super(message);
    Object.assign(this, { status, field });
  }
}

export async function ask(path, { body, read = (response) => response.json() } = {}) {
  const sent = body === undefined ? {} : {
    method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body),
  };
  try {
    const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS), ...sent });
    if (response.ok) return await read(response);
    const isJson = response.headers.get("Content-Type") === "application/json";
    const { error, field } = isJson ? await response.json() : { error: await response.text() };
    throw new Fault(error, response.status, field);
  } catch (error) {
    throw error instanceof Fault ? error : new Fault("foveate does not answer.");
  }
}

// A tab that is hidden asks for nothing, and so costs the cameras nothing.
export async function repeat(work, everyMs, goesOn = () => true) {
  while (goesOn()) {
    const started = performance.now();
    if (!document.hidden) await work().catch(reportError);
    await new Promise((done) => setTimeout(done, started + everyMs - performance.now()));
  }
}
