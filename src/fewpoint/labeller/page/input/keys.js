// The keyboard. Most keys press a button, so that they do nothing while it is disabled.
/** @import { Navigation } from "../actions/navigation.js" */
/** @import { Pointer } from "./pointer.js" */
import { chooseClass } from "../panel/classes.js";
import { button, select } from "../panel/dom.js";
import { app, camera, change, settings } from "../state/app.js";
import { clamp } from "../state/vectors.js";

/** @type {Record<string, string>} */
const BUTTONS = {
  b: "brush",
  l: "lasso",
  s: "segment",
  o: "object",
  e: "eraser",
  x: "section",
  v: "move",
  n: "suggest",
  t: "top",
  f: "home",
  ",": "section-back",
  ".": "section-on",
  escape: "section-leave",
};
/** @type {Record<string, number[]>} */
const ARROWS = { arrowleft: [-25, 0], arrowright: [25, 0], arrowup: [0, -25], arrowdown: [0, 25] };
/** @type {Record<string, number>} */
const ZOOMS = { "+": 0.75, "=": 0.75, "-": 1 / 0.75 };
/** @type {Record<string, number>} */
const RADIUS_STEPS = { "[": -3, "]": 3 };

/** @param {Pointer} pointer @param {Navigation} navigation */
export function listenToKeys(pointer, navigation) {
  addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase() ?? "";
    // Ctrl with Alt is how some keyboards type a bracket.
    const isCommand = (event.ctrlKey && !event.altKey) || event.metaKey;
    if (app.path) {
      if (key === "escape") pointer.release(false);
    } else if (!isForField(event.target, key, isCommand)) {
      if (isCommand ? command(key, event.shiftKey) : plainKey(key, event.shiftKey, navigation)) event.preventDefault();
    }
  });
}

/** @param {EventTarget | null} target @param {string} key @param {boolean} isCommand */
function isForField(target, key, isCommand) {
  const isText = target instanceof HTMLInputElement && ["text", "number"].includes(target.type);
  if (isText) return !isCommand || target.value !== "";
  return key in ARROWS && (target instanceof HTMLInputElement || target instanceof HTMLSelectElement);
}

/** Whether it is one of the page's. @param {string} key @param {boolean} withShift */
function command(key, withShift) {
  if (key !== "z" && key !== "y") return false;
  button(key === "y" || withShift ? "redo" : "undo").click();
  return true;
}

/** Whether it is one of the page's. @param {string} key @param {boolean} withShift @param {Navigation} navigation */
function plainKey(key, withShift, navigation) {
  const numbered = app.server.classes[Number.parseInt(key, 10) - 1];
  if (key in BUTTONS) button(BUTTONS[key]).click();
  else if (numbered) chooseClass(numbered.number);
  else if (key in RADIUS_STEPS) change({ radius: clamp(settings.radius + RADIUS_STEPS[key], 3, 80) });
  else if (key === "c") nextColouring();
  else if (key in ARROWS || key in ZOOMS) moveCamera(key, withShift, navigation);
  else return false;
  return true;
}

/** About what is in the middle of the view. @param {string} key @param {boolean} withShift @param {Navigation} navigation */
function moveCamera(key, withShift, navigation) {
  const middle = navigation.scene.pointAt([camera.width / 2, camera.height / 2]);
  const [dx, dy] = ARROWS[key] ?? [0, 0];
  camera.zoom(ZOOMS[key] ?? 1, middle);
  if (withShift) camera.pan(-2 * dx, -2 * dy);
  else camera.orbit(dx, dy);
  navigation.moved();
}

function nextColouring() {
  const offered = [...select("colouring").options].filter((option) => !option.disabled).map((option) => option.value);
  change({ colouring: offered[(offered.indexOf(settings.colouring) + 1) % offered.length] });
}
