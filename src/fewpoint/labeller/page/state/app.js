// All that the page knows, but for the points. Whoever changes it announces that, and the other modules follow.
/** @import { Pose } from "./camera.js" */
/** @import { Pixel, Section, ServerState, Tool, Trail, Vector } from "./types.js" */
import { Camera } from "./camera.js";

export const NO_CLASS = { number: -1, slot: 254, name: "no class", colour: "#8d939c" };
export const NOISE = { number: -2, slot: 255, name: "noise", colour: "#ff2fd0" };
export const UNCUT = 1e14; // a height beyond every point

export const camera = new Camera();

/** What a reload keeps, along with the camera. */
export const settings = {
  /** @type {Tool} */
  tool: "brush",
  /** The number of the class to paint with. @type {number | null} */
  active: null,
  radius: 12,
  through: false,
  teaches: true,
  /** The classes that may be painted over; none means all. @type {number[]} */
  only: [],
  /** @type {number[]} */
  hidden: [],
  colouring: "height",
  dots: 1,
  floor: -UNCUT,
  ceiling: UNCUT,
  /** @type {Section | null} */
  section: null,
  /** @type {Pose | null} */
  poseBeforeSection: null,
};

export const app = {
  /** @type {ServerState} */
  server: { revision: 0, undo: false, redo: false, fitted: false, classes: [], export: null },
  /** The likely range of each class's IoU. @type {Record<string, [number, number] | null>} */
  trust: {},
  /** @type {Pixel | null} */
  pointer: null,
  /** Of the gesture that is being drawn. @type {Pixel[] | null} */
  path: null,
  /** Those whose labels have not come yet, and the revision that brings them, once known. @type {Map<Trail, number>} */
  trails: new Map(),
  /** The spot that is suggested. @type {Vector | null} */
  ring: null,
  /** Around which labels are wanted first, if not the camera's target. @type {Vector | null} */
  focus: null,
  isFlashing: false,
  nUnsaved: 0,
};

/**
 * view: the camera or the cuts. settings: any other setting. server: its state. points: what is loaded, or its labels.
 * pointer: what is drawn over the points. requests: what is waiting or loading.
 * @typedef {"view" | "settings" | "server" | "points" | "pointer" | "requests"} Topic
 */
const events = new EventTarget();

/** @param {Topic} topic */
export function announce(topic) {
  events.dispatchEvent(new Event(topic));
}

/** @param {Topic[]} topics @param {() => void} listener */
export function follow(topics, listener) {
  for (const topic of topics) events.addEventListener(topic, listener);
}

/** @param {Partial<typeof settings>} changes */
export function change(changes) {
  Object.assign(settings, changes);
  announce("settings");
}

/** @param {number | null} number */
export const classNumbered = (number) => app.server.classes.find((each) => each.number === number);

/** Take up the server's state, unless a later one has come already. The class and the tool stay. @param {ServerState} state */
export function adopt(state) {
  if (state.revision < app.server.revision) return;
  if (JSON.stringify(state) === JSON.stringify(app.server)) return;
  if (state.fitted && !app.server.fitted) settings.colouring = "result";
  app.server = state;
  const exists = (/** @type {number} */ number) => number < 0 || classNumbered(number) !== undefined;
  settings.only = settings.only.filter(exists);
  settings.hidden = settings.hidden.filter(exists);
  if (!classNumbered(settings.active)) {
    settings.active = (state.classes.find((each) => !each.locked) ?? state.classes[0])?.number ?? null;
  }
  announce("server");
}

/** Bring back this tab's settings and camera, if it had any, and keep them from now on. @param {string} layout */
export function keepOverReloads(layout) {
  const kept = JSON.parse(sessionStorage.getItem(layout) ?? "{}");
  Object.assign(settings, kept.settings);
  Object.assign(camera, kept.pose);
  addEventListener("pagehide", () => sessionStorage.setItem(layout, JSON.stringify({ settings, pose: camera.pose })));
}
