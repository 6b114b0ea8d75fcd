// The list of classes, and the form that adds one.
/** @import { Editing } from "../actions/editing.js" */
/** @import { Scene } from "../state/scene.js" */
/** @import { LabelClass } from "../state/types.js" */
import { app, change, classNumbered, follow, NO_CLASS, NOISE, settings } from "../state/app.js";
import { element, fill, input, make } from "./dom.js";

const HIGHEST_QUICK_CODE = 9;
const FIGURES =
  "Its code; its painted points; and the likely range of its IoU in percent, which needs two separate spots.";

/** @param {number[]} numbers @param {number} number */
export const toggled = (numbers, number) =>
  numbers.includes(number) ? numbers.filter((each) => each !== number) : [...numbers, number];

/** @param {number} number */
export function chooseClass(number) {
  const paints = !["eraser", "section", "move"].includes(settings.tool);
  change({ active: number, tool: paints ? settings.tool : "brush" });
}

/** @param {Scene} scene @param {Editing} editing */
export function showClasses(scene, editing) {
  const { name, points, offered } = scene.survey;
  document.title = `${name} · fewpoint`;
  element("name").textContent = name;
  element("size").textContent = `${points.toLocaleString("en")} points`;

  element("add").addEventListener("submit", async (event) => {
    event.preventDefault();
    const [nameField, codeField] = [input("class-name"), input("class-code")];
    const typed = nameField.value;
    const isAdded = await editing.addClass(typed, codeField.value ? codeField.valueAsNumber : null);
    if (!isAdded || nameField.value !== typed) return; // a name that was refused stays, to be mended
    for (const field of [nameField, codeField]) Object.assign(field, { value: "" }).blur();
  });
  follow(["server", "settings", "points"], () => showRows(scene, editing));
  follow(["server"], () => showOffers(offered, editing));
}

/** @param {Record<string, string>} offered @param {Editing} editing */
function showOffers(offered, editing) {
  const isFree = (/** @type {string[]} */ [code, name]) =>
    !app.server.classes.some((each) => each.code === +code || each.name === name);
  const free = Object.entries(offered).filter(isFree);
  const quick = free.filter(([code]) => +code <= HIGHEST_QUICK_CODE);
  fill(element("offered"), free, () => free.map(([, name]) => make("option", { value: name })));
  fill(element("quick"), quick, () =>
    quick.map(([code, name]) => make("button", { onclick: () => editing.addClass(name, +code) }, `+ ${name}`)),
  );
}

/** @param {Scene} scene @param {Editing} editing */
function showRows(scene, editing) {
  const list = element("classes");
  const shareOf = scene.shares();
  const others = [NO_CLASS, NOISE].filter((each) => shareOf(each.slot) > 0 || settings.hidden.includes(each.number));
  const shown = [...app.server.classes, ...(app.server.fitted ? others : [])];
  const numbers = shown.map((each) => each.number);
  fill(list, numbers, () => numbers.map((number) => newRow(number, editing)));
  shown.forEach((each, place) => {
    const row = list.children[place];
    const part = (/** @type {string} */ name) => /** @type {HTMLElement} */ (row.querySelector(`.${name}`));
    row.classList.toggle("active", each.number === settings.active);
    part("swatch").style.background = each.colour;
    part("name").textContent = each.name;
    part("share").textContent = app.server.fitted ? `${(100 * shareOf(each.slot)).toFixed(1)}%` : "";
    part("show").ariaLabel = `Show ${each.name}`;
    part("show").ariaPressed = `${!settings.hidden.includes(each.number)}`;
    const own = classNumbered(each.number);
    if (!own) return;
    part("figures").textContent = figuresOf(own);
    Object.assign(part("lock"), { ariaLabel: `Lock ${each.name}`, ariaPressed: `${own.locked}` });
  });
}

/** @param {number} number @param {Editing} editing */
function newRow(number, editing) {
  const isClass = number >= 0;
  const choose = make(
    "button",
    { className: "choose", disabled: !isClass, onclick: () => chooseClass(number) },
    make("i", { className: "swatch" }),
    make("span", { className: "name" }),
    make("small", { className: "share", title: "Its share of the points" }),
    make("small", { className: "figures", title: FIGURES }),
  );
  const lock = make("button", {
    className: "icon lock",
    title: "Lock: keep its points as they are, and give it to no others",
    onclick: () => editing.changeClass(number, { locked: lock.ariaPressed !== "true" }),
  });
  lock.style.visibility = isClass ? "" : "hidden";
  const onclick = () => change({ hidden: toggled(settings.hidden, number) });
  return make("li", {}, choose, lock, make("button", { className: "icon show", title: "Show or hide", onclick }));
}

/** @param {LabelClass} each */
function figuresOf({ number, code, painted, own, relabelled }) {
  const short = new Intl.NumberFormat("en", { notation: "compact" });
  const figures = [`code ${code}`];
  if (painted || !own) figures.push(`${short.format(painted)} painted`);
  else figures.push(`${short.format(own)} ${relabelled ? "relabelled" : "in file"}`);
  const trust = app.trust[number];
  if (trust) figures.push(`trust ${trust.map(Math.round).join("–")}`);
  return figures.join(" · ");
}
