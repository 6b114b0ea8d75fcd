// The mouse and the trackpad, over the scan.
/** @import { Editing } from "../actions/editing.js" */
/** @import { Navigation } from "../actions/navigation.js" */
/** @import { Scene } from "../state/scene.js" */
/** @import { Pixel, Vector } from "../state/types.js" */
import { element } from "../panel/dom.js";
import { announce, app, camera, settings } from "../state/app.js";
import { clamp } from "../state/vectors.js";

const [LEFT, MIDDLE] = [0, 1];
const LEAST_STEP = 2; // pixels between the points of a path
const LONGEST_PATH = 5000;
const SCROLL_ZOOM = 0.0015; // for each pixel of scrolling
const PINCH_ZOOM = 0.012; // a pinch comes as scrolling with Ctrl, in far smaller steps
const MOST_ZOOM_A_STEP = 0.5;
const PIXELS_A_LINE = 33;
const SAME_ZOOM_MILLISECONDS = 300;

/** @typedef {{move: (dx: number, dy: number, to: Pixel) => void, end?: (isDone: boolean) => void}} Drag */

export class Pointer {
  /** @type {Drag | null} */
  #drag = null;
  /** @type {{pixel: Pixel, point: Vector, time: number} | null} */
  #lastZoom = null;

  /** @param {Scene} scene @param {Editing} editing @param {Navigation} navigation */
  constructor(scene, editing, navigation) {
    this.scene = scene;
    this.editing = editing;
    this.navigation = navigation;
    const overlay = element("overlay");
    overlay.addEventListener("contextmenu", (event) => event.preventDefault());
    overlay.addEventListener("pointerdown", (event) => {
      overlay.setPointerCapture(event.pointerId);
      this.#press(event);
    });
    overlay.addEventListener("pointermove", (event) => this.#move(pixelOf(event)));
    overlay.addEventListener("pointerup", () => this.release(true));
    overlay.addEventListener("pointercancel", () => this.release(false));
    overlay.addEventListener("pointerleave", () => this.#leave());
    overlay.addEventListener("wheel", (event) => this.#zoom(event), { passive: false });
    overlay.addEventListener("dblclick", (event) => settings.tool === "move" && navigation.goTo(pixelOf(event)));
  }

  /** @param {boolean} isDone false drops a gesture */
  release(isDone) {
    const drag = this.#drag;
    this.#drag = null;
    drag?.end?.(isDone);
    announce("pointer");
  }

  /** @param {PointerEvent} event */
  #press(event) {
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
    this.release(false);
    const pixel = pixelOf(event);
    app.pointer = pixel;
    if (event.shiftKey || event.button === MIDDLE) this.#drag = this.#pan(pixel);
    else if (event.button !== LEFT || event.altKey || event.ctrlKey || settings.tool === "move")
      this.#drag = this.#orbit(pixel);
    else if (settings.tool === "section" || this.editing.checkTool()) this.#drag = this.#gesture(pixel);
    announce("pointer");
  }

  /** @param {Pixel} pixel */
  #move(pixel) {
    const [lastX, lastY] = app.pointer ?? pixel;
    app.pointer = pixel;
    this.#drag?.move(pixel[0] - lastX, pixel[1] - lastY, pixel);
    announce("pointer");
  }

  #leave() {
    app.pointer = null;
    announce("pointer");
  }

  /** @param {Pixel} pixel @returns {Drag} */
  #pan(pixel) {
    camera.focusOn(this.scene.pointAt(pixel));
    return {
      move: (dx, dy) => {
        camera.pan(dx, dy);
        this.navigation.moved();
      },
    };
  }

  /** @param {Pixel} pixel @returns {Drag} */
  #orbit(pixel) {
    const pivot = this.scene.pick(pixel) ?? camera.target;
    return {
      move: (dx, dy) => {
        camera.orbit(dx, dy, pivot);
        this.navigation.moved();
      },
    };
  }

  /** @param {Pixel} start @returns {Drag} */
  #gesture(start) {
    const { tool } = settings;
    const path = [start];
    app.path = path;
    return {
      move: (_dx, _dy, [x, y]) => {
        const [lastX, lastY] = path[path.length - 1];
        if (tool === "section") path[1] = [x, y];
        else if (tool === "segment" || tool === "object") path[0] = [x, y];
        else if (Math.hypot(x - lastX, y - lastY) >= LEAST_STEP && path.length < LONGEST_PATH) path.push([x, y]);
      },
      end: (isDone) => {
        app.path = null;
        if (isDone && tool === "section") this.navigation.enterSection(start, path[path.length - 1]);
        else if (isDone) this.editing.paint(path);
      },
    };
  }

  /** @param {WheelEvent} event */
  #zoom(event) {
    event.preventDefault();
    if (this.#drag) return;
    const pixel = pixelOf(event);
    const last = this.#lastZoom;
    const isSame = last && event.timeStamp - last.time < SAME_ZOOM_MILLISECONDS && `${last.pixel}` === `${pixel}`;
    const point = isSame ? last.point : this.scene.pointAt(pixel);
    this.#lastZoom = { pixel, point, time: event.timeStamp };
    const scrolled = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_A_LINE);
    const amount = scrolled * (event.ctrlKey ? PINCH_ZOOM : SCROLL_ZOOM);
    camera.zoom(Math.exp(clamp(amount, -MOST_ZOOM_A_STEP, MOST_ZOOM_A_STEP)), point);
    this.navigation.moved();
  }
}

/** @param {MouseEvent} event @returns {Pixel} */
const pixelOf = (event) => [event.offsetX, event.offsetY];
