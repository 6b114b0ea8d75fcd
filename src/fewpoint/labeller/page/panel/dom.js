// Small helpers for the page's elements. Users' names are only ever set as text.

/**
 * @template {HTMLElement} [Kind=HTMLElement]
 * @param {string} id @param {new () => Kind} [kind] @returns {Kind}
 */
export function element(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`the page has no ${id}`);
  return /** @type {Kind} */ (found);
}

export const input = (/** @type {string} */ id) => element(id, HTMLInputElement);
export const button = (/** @type {string} */ id) => element(id, HTMLButtonElement);
export const select = (/** @type {string} */ id) => element(id, HTMLSelectElement);

/** @param {string} tag @param {object} properties @param {(Node | string)[]} children */
export function make(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties).append(...children);
  return made;
}

/**
 * Give an element new children, but only if what they show has changed: a click on one that is replaced is lost.
 * @param {HTMLElement} parent @param {unknown} shown @param {() => Node[]} children
 */
export function fill(parent, shown, children) {
  const key = JSON.stringify(shown);
  if (parent.dataset.shown === key) return;
  parent.dataset.shown = key;
  parent.replaceChildren(...children());
}

/** As in "1,234 points". @param {number} count @param {string} thing */
export const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
