// The controls of the chosen class.
/** @import { Editing } from "../actions/editing.js" */
import { app, classNumbered, follow, settings } from "../state/app.js";
import { button, element, fill, input, make, select } from "./dom.js";

/** @param {Editing} editing */
export function showEditor(editing) {
  const [name, code, bias, merge] = [input("editor-name"), input("editor-code"), input("bias"), select("merge")];
  const chosen = () => settings.active ?? -1;

  /** What is refused stays in its field, to be mended. @param {HTMLInputElement} field @param {() => object} changes */
  function saveOnChange(field, changes) {
    field.addEventListener("change", async () => {
      if (field.reportValidity() && (await editing.changeClass(chosen(), changes()))) field.blur();
    });
  }
  saveOnChange(name, () => ({ name: name.value }));
  saveOnChange(code, () => ({ code: code.valueAsNumber }));
  saveOnChange(bias, () => ({ bias: bias.valueAsNumber }));
  element("rename").addEventListener("submit", (event) => event.preventDefault());
  bias.addEventListener("dblclick", () => editing.changeClass(chosen(), { bias: 0 }));
  merge.addEventListener("change", () => {
    editing.submit({ action: "merge", number: chosen(), into: +merge.value });
    Object.assign(merge, { value: "" }).blur();
  });
  button("relabel").onclick = () => editing.changeClass(chosen(), { relabelled: !classNumbered(chosen())?.relabelled });
  button("clear").onclick = () => editing.submit({ action: "clear", number: chosen() });
  button("delete").onclick = () => editing.submit({ action: "delete", number: chosen() });

  follow(["server", "settings"], () => {
    const each = classNumbered(settings.active);
    element("editor").hidden = !each;
    if (!each) return;
    element("editor-swatch").style.background = each.colour;
    showUnlessInUse(name, each.name);
    showUnlessInUse(code, each.code);
    showUnlessInUse(bias, each.bias);
    Object.assign(button("relabel"), { hidden: !each.own, ariaPressed: `${each.relabelled}` });
    const others = app.server.classes.filter((other) => other !== each && !other.locked);
    const choices = others.map((other) => [`${other.number}`, `into ${other.name}`]);
    fill(merge, choices, () => [["", "Merge"], ...choices].map(([value, text]) => make("option", { value }, text)));
    merge.disabled = each.locked || !others.length;
    bias.disabled = each.locked || !app.server.fitted;
    button("clear").disabled = each.locked || !each.painted;
    button("delete").disabled = each.locked;
  });
}

/** @param {HTMLInputElement} field @param {string | number} value */
function showUnlessInUse(field, value) {
  const number = `${settings.active}`;
  if (document.activeElement !== field || field.dataset.number !== number) field.value = `${value}`;
  field.dataset.number = number;
}
