// The controls of the view, its legend, and the reason why it is empty.
/** @import { Navigation } from "../actions/navigation.js" */
/** @import { Scene } from "../state/scene.js" */
import { app, change, follow, settings, UNCUT } from "../state/app.js";
import { clamp } from "../state/vectors.js";
import { button, element, input, select } from "./dom.js";
import { setNotice } from "./messages.js";

/** @param {Scene} scene @param {Navigation} navigation */
export function showViewbar(scene, navigation) {
  const [low, high] = scene.bounds.map((corner) => corner[2]);
  const heightAt = (/** @type {number} */ share) => low + (high - low) * share;
  const shareAt = (/** @type {number} */ height) => clamp((height - low) / (high - low || 1), 0, 1);
  const [colouring, floor, ceiling, width] = [
    select("colouring"),
    input("floor"),
    input("ceiling"),
    input("section-width"),
  ];

  colouring.onchange = () => change({ colouring: colouring.value });
  floor.oninput = () => change({ floor: floor.valueAsNumber > 0 ? heightAt(floor.valueAsNumber) : -UNCUT });
  ceiling.oninput = () => change({ ceiling: ceiling.valueAsNumber < 1 ? heightAt(ceiling.valueAsNumber) : UNCUT });
  input("dots").oninput = () => change({ dots: input("dots").valueAsNumber });
  width.oninput = () => navigation.widenSection(scene.survey.voxel * 2 ** width.valueAsNumber);
  button("top").onclick = () => navigation.lookDown();
  button("home").onclick = () => navigation.showAll();
  button("suggest").onclick = () => navigation.showSuggestion();
  button("section-back").onclick = () => navigation.stepSection(-1);
  button("section-on").onclick = () => navigation.stepSection(1);
  button("section-leave").onclick = () => navigation.leaveSection();

  follow(["server", "settings"], () => {
    const { hasColour, hasIntensity } = scene.survey;
    const { fitted } = app.server;
    /** @type {Record<string, boolean>} */
    const isOffered = { colour: hasColour, intensity: hasIntensity, confidence: fitted, familiarity: fitted };
    for (const option of colouring.options) option.disabled = isOffered[option.value] === false;
    colouring.value = settings.colouring;
    floor.valueAsNumber = shareAt(settings.floor);
    ceiling.valueAsNumber = shareAt(settings.ceiling);
    input("dots").valueAsNumber = settings.dots;
    button("suggest").disabled = !fitted;
    element("section-options").hidden = !settings.section;
    if (settings.section) width.valueAsNumber = Math.log2((2 * settings.section.halfWidth) / scene.survey.voxel);
    showLegend(scene);
  });
  follow(["settings", "points"], () => setNotice("empty", scene.showsNothing() ? whyEmpty() : null));
}

/** @param {Scene} scene */
function showLegend({ bounds, survey }) {
  const digits = survey.voxel < 0.1 ? 2 : 1;
  /** @type {Record<string, string[]>} */
  const legends = {
    height: bounds.map((corner) => (corner[2] + survey.zero).toFixed(digits)),
    confidence: ["0%, a guess", "100%, sure"],
    familiarity: ["unlike the examples", "like them"],
  };
  const ends = legends[settings.colouring];
  element("legend").hidden = !ends;
  [element("legend-low").textContent, element("legend-high").textContent] = ends ?? ["", ""];
}

function whyEmpty() {
  if (settings.floor > -UNCUT || settings.ceiling < UNCUT)
    return "The cuts leave no point here. Move their sliders, or press F.";
  if (settings.section) return "This section holds no point. Widen it, step it, or press Esc.";
  if (settings.hidden.length) return "All points here are of hidden classes.";
  return "No point is in view. Press F to see the whole scan.";
}
