// Edits wait here, in the browser's storage, until the server has them on disk. Each has an id, so none counts twice.
/** @import { Answer, Change, Trail } from "../state/types.js" */
import { adopt, announce, app } from "../state/app.js";
import { call, Failure } from "./api.js";

/** @typedef {{edit: Change & {id: string}, trail: Trail | null}} Entry */
/** @typedef {(edit: Change, outcome: Answer | Failure) => void} Listener */

export class Outbox {
  /** By their keys, in the order of sending. @type {Map<string, Entry>} */
  #entries = new Map();
  /** @type {Map<string, (outcome: Answer | Failure) => void>} */
  #waiters = new Map();
  #isSending = false;
  #lastTime = 0;
  /** Why nothing can be sent at present. @type {Failure | null} */
  obstacle = null;

  /** Takes up what an earlier page left unsent. @param {string} folder @param {Listener} listener */
  constructor(folder, listener) {
    this.prefix = `fewpoint/${folder}/`;
    this.listener = listener;
    for (const key of Object.keys(localStorage).sort()) {
      if (key.startsWith(this.prefix)) this.#hold(key, JSON.parse(localStorage[key]));
    }
    addEventListener("beforeunload", (event) => {
      if ([...this.#entries.keys()].some((key) => !(key in localStorage))) event.preventDefault();
    });
  }

  /** @param {Change} change @param {Trail | null} trail @returns {Promise<Answer | Failure>} */
  add(change, trail = null) {
    const entry = { edit: { ...change, id: crypto.randomUUID() }, trail };
    this.#lastTime = Math.max(Date.now(), this.#lastTime + 1);
    const key = `${this.prefix}${this.#lastTime}/${entry.edit.id}`;
    try {
      localStorage.setItem(key, JSON.stringify(entry));
    } catch {
      // The storage is full. The edit is still sent, and leaving the page before then asks first.
    }
    this.#hold(key, entry);
    const outcome = new Promise((resolve) => this.#waiters.set(key, resolve));
    this.send();
    return outcome;
  }

  /** All that waits, in order, until something is in the way. */
  async send() {
    if (this.#isSending) return;
    this.#isSending = true;
    this.obstacle = null;
    for (const [key, entry] of this.#entries) {
      const outcome = await call("edit", entry.edit).catch((failure) => failure);
      if (outcome instanceof Failure && outcome.mayPass) {
        this.obstacle = outcome;
        break;
      }
      this.#settle(key, entry, outcome);
    }
    this.#isSending = false;
    announce("requests");
  }

  /** @param {string} key @param {Entry} entry */
  #hold(key, entry) {
    this.#entries.set(key, entry);
    if (entry.trail) app.trails.set(entry.trail, Number.POSITIVE_INFINITY);
    app.nUnsaved = this.#entries.size;
    announce("requests");
  }

  /** @param {string} key @param {Entry} entry @param {Answer | Failure} outcome */
  #settle(key, { edit, trail }, outcome) {
    localStorage.removeItem(key);
    this.#entries.delete(key);
    app.nUnsaved = this.#entries.size;
    const state = outcome instanceof Failure ? null : outcome.state;
    if (trail) app.trails.set(trail, state?.revision ?? 0);
    if (state) adopt(state);
    this.listener(edit, outcome);
    announce("server");
    this.#waiters.get(key)?.(outcome);
    this.#waiters.delete(key);
  }
}
