import { ask, element, place, say } from "./common.js";

const LEAST_PIXELS = 6;
const clamped = (share) => Math.min(Math.max(share, 0), 1);

// The areas that one camera ignores: those of its config, and those that are drawn here.
export class Masks {
  constructor(card, camera) {
    Object.assign(this, { camera, drawn: [], configured: [], isSaving: false, savedAt: 0 });
    this.layer = card.querySelector(".masks");
    this.hint = card.querySelector(".hint");
    const button = card.querySelector(".masking");
    button.addEventListener("click", () => {
      button.ariaPressed = this.isDrawing = card.classList.toggle("drawing");
      this.explain();
    });
    this.layer.addEventListener("pointerdown", (event) => {
      if (this.isDrawing && !this.isSaving && event.target.tagName !== "BUTTON") this.drag(event);
    });
  }

  explain(fault = "") {
    const lasting = this.areKept ? "Masks are saved at once." : "Masks last until this run ends.";
    say(this.hint, this.isDrawing ? fault || `Drag over an area to ignore what moves there. ${lasting}` : "");
    this.hint.classList.toggle("bad", Boolean(fault));
  }

  update(news) {
    const shown = JSON.stringify([this.drawn, this.configured]);
    Object.assign(this, news);
    if (shown === JSON.stringify([this.drawn, this.configured])) return;
    const area = (corners, ...children) => place(element("div", { className: "box mask" }, ...children), corners);
    const remover = (index) => element("button", {
      ariaLabel: "Remove this mask", onclick: () => this.save(this.drawn.filter((_, other) => other !== index)),
    }, "\u00d7");
    this.layer.replaceChildren(
      ...this.configured.map((corners) => area(corners)),
      ...this.drawn.map((corners, index) => area(corners, remover(index))),
    );
  }

  // A state that was asked for before the last save would undo it.
  follow(drawn, areKept) {
    if (!this.isSaving && performance.now() - this.savedAt > 1500) this.update({ drawn, areKept });
  }

  drag(start) {
    const { left, top, width, height } = this.layer.getBoundingClientRect();
    const at = (event) => [clamped((event.clientX - left) / width), clamped((event.clientY - top) / height)];
    const corners = (event) => {
      const [[x0, y0], [x1, y1]] = [at(start), at(event)];
      return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
    };
    const draft = this.layer.appendChild(place(element("div", { className: "box mask" }), corners(start)));
    this.layer.setPointerCapture(start.pointerId);
    this.layer.onpointermove = (event) => place(draft, corners(event));
    this.layer.onpointerup = this.layer.onpointercancel = async (event) => {
      this.layer.onpointermove = this.layer.onpointerup = this.layer.onpointercancel = null;
      const [x0, y0, x1, y1] = corners(event);
      const isMeant = event.type === "pointerup" && Math.min((x1 - x0) * width, (y1 - y0) * height) >= LEAST_PIXELS;
      if (isMeant) await this.save([...this.drawn, [x0, y0, x1, y1]]);
      draft.remove();
    };
  }

  async save(masks) {
    if (this.isSaving) return;
    this.isSaving = true;
    try {
      await ask("masks", { body: { camera: this.camera, masks } });
      this.update({ drawn: masks, savedAt: performance.now() });
      this.explain();
    } catch (fault) {
      this.explain(`The masks were not saved. ${fault.message}`);
    } finally {
      this.isSaving = false;
    }
  }
}
