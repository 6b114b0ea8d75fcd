// What the page says. A status gives way to the next; an error stays until it is dismissed; a notice, while it holds.
import { element, make } from "./dom.js";

/** @typedef {{label: string, act: () => void}} Offer */

const MOST_ERRORS = 4;
/** @type {Map<string, string>} */
const notices = new Map();

/** @param {string} text @param {Offer[]} offers */
export function say(text, offers = []) {
  const buttons = offers.map(({ label, act }) => make("button", { onclick: act }, label));
  element("status").replaceChildren(text, ...buttons);
}

/** @param {string} text */
export function complain(text) {
  const errors = element("errors");
  const sentence = `${text[0].toUpperCase()}${text.slice(1)}.`;
  const shown = [...errors.children];
  const same = shown.find((each) => each.firstChild?.textContent === sentence);
  (same ?? shown.at(-MOST_ERRORS))?.remove();
  const line = make("p", { className: "error" }, sentence);
  line.append(make("button", { onclick: () => line.remove() }, "Dismiss"));
  errors.append(line);
}

/** @param {string} subject @param {string | null} text null when it no longer holds */
export function setNotice(subject, text) {
  if (text) notices.set(subject, text);
  else notices.delete(subject);
  Object.assign(element("notice"), { textContent: [...notices.values()].join(" "), hidden: !notices.size });
}
