// The side panel's lists. Names are only ever set as text.
export const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(text, error = false) {
  Object.assign($("status"), { textContent: text, className: error ? "error" : "" });
}

export function showPanel({ state, trust, active, hidden, tool }, { choose, toggle, add }) {
  $("name").textContent = document.title = state.name;
  const noise = state.noise ? `, of which ${state.noise.toLocaleString("en")} are noise` : "";
  $("size").textContent = `${state.points.toLocaleString("en")} points${noise}`;
  $("classes").replaceChildren(...state.classes.map((each) => {
    const swatch = element("i"), estimate = trust[each.code];
    swatch.style.background = each.colour;
    const figures = !each.painted ? "not painted" : `${(100 * each.share).toFixed(1)}% · trust ${estimate == null ? "?" : estimate.map(Math.round).join("–")}`;
    const title = `Code ${each.code}. Its share of the scan, and the likely range of its IoU, which needs two separate spots.`;
    const button = element("button", { title, ariaPressed: each.code === active, onclick: () => choose(each.code) },
      swatch, element("span", {}, each.name), element("small", {}, figures));
    const shown = { type: "checkbox", checked: !hidden.has(each.code), title: "Show", ariaLabel: `Show ${each.name}` };
    return element("li", {}, button, element("input", { ...shown, onchange: () => toggle(each.code) }));
  }));
  const offered = Object.entries(state.offered).filter(([code]) => !state.classes.some((each) => each.code === +code));
  $("offered").replaceChildren(...offered.map(([, name]) => element("option", { value: name })));
  $("quick").replaceChildren(...offered.filter(([code]) => code <= 9).map(([code, name]) => element("button", { onclick: () => add(name, +code) }, `+ ${name}`)));
  for (const name of ["brush", "eraser", "move"]) $(name).ariaPressed = name === tool;
  for (const name of ["undo", "redo"]) $(name).disabled = !state[name];
  for (const name of ["suggest", "export-labelled", "export-model"]) $(name).disabled = !state.fitted;
}
