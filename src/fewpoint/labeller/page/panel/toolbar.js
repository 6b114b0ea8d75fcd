// The tools and their options.
/** @import { Editing } from "../actions/editing.js" */
/** @import { Tool } from "../state/types.js" */
import { app, change, follow, NO_CLASS, NOISE, settings } from "../state/app.js";
import { toggled } from "./classes.js";
import { button, element, fill, input, make } from "./dom.js";

/** @type {Tool[]} */
const TOOLS = ["brush", "lasso", "segment", "object", "eraser", "section", "move"];

/** @param {Editing} editing */
export function showToolbar(editing) {
  for (const tool of TOOLS) button(tool).onclick = () => change({ tool });
  button("undo").onclick = () => editing.submit({ action: "undo" });
  button("redo").onclick = () => editing.submit({ action: "redo" });
  input("radius").oninput = () => change({ radius: input("radius").valueAsNumber });
  input("through").onchange = () => change({ through: input("through").checked });
  input("teaches").onchange = () => change({ teaches: input("teaches").checked });
  addEventListener("pointerdown", ({ target }) => {
    const list = element("only", HTMLDetailsElement);
    if (target instanceof Node && !list.contains(target)) list.open = false;
  });

  follow(["server", "settings"], () => {
    for (const tool of TOOLS) button(tool).ariaPressed = `${tool === settings.tool}`;
    for (const option of element("tool-options").children) {
      if (option instanceof HTMLElement && option.dataset.tools)
        option.hidden = !option.dataset.tools.includes(settings.tool);
    }
    input("radius").valueAsNumber = settings.radius;
    Object.assign(input("through"), { checked: settings.through || !!settings.section, disabled: !!settings.section });
    input("teaches").checked = settings.teaches;
    showClassLimit();
  });
  follow(["server", "requests"], () => {
    button("undo").disabled = !app.server.undo && !app.nUnsaved;
    button("redo").disabled = !app.server.redo && !app.nUnsaved;
  });
}

function showClassLimit() {
  const classes = [...app.server.classes, NO_CLASS, NOISE].map(({ number, name }) => ({ number, name }));
  const names = classes.filter((each) => settings.only.includes(each.number)).map((each) => each.name);
  const summary = element("only-summary");
  summary.textContent = names.length ? `Only over: ${names.join(", ")}` : "Over any class";
  summary.classList.toggle("limited", names.length > 0);
  fill(element("only-list"), classes, () =>
    classes.map(({ number, name }) => {
      const onchange = () => change({ only: toggled(settings.only, number) });
      const box = make("input", { type: "checkbox", checked: settings.only.includes(number), onchange });
      return make("label", {}, box, name);
    }),
  );
}
