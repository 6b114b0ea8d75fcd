// Ties the server, the view, the panel and the user's hands together.
import { Stroke } from "./brush.js";
import { Camera } from "./camera.js";
import { $, say, showPanel } from "./panel.js";
import { Scan } from "./scan.js";
import { View } from "./view.js";

async function call(name, body) {
  const response = await fetch(name, body && { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server is not answering. Saved strokes come back when you run fewpoint label again.");
  });
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  return response.headers.get("content-type").includes("json") ? response.json() : response.arrayBuffer();
}

addEventListener("error", (event) => say(event.message, true));
const scan = new Scan(await call("points"));
const view = new View($("scene"), scan.positions, scan.looks), camera = new Camera(scan.centre, scan.size);
const app = { state: null, trust: {}, active: null, hidden: new Set(), tool: "brush" };
const overlay = $("overlay"), pen = overlay.getContext("2d");
let queue = Promise.resolve(), frame = 0, stroke = null, dragging = null, pointer = null, ringed = false, spots = [];

function style() {
  const [low, high] = scan.heights, cut = (id, end, open) => (+$(id).value === end ? open : low + (high - low) * $(id).value);
  const palette = new Float32Array(256);
  app.state.classes.forEach(({ code, colour }, place) => {
    palette.set([...[1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16) / 255), +!app.hidden.has(code)], place * 4);
  });
  const heights = [low, high + 1e-6, cut("floor", 0, -1e30), cut("ceiling", 1, 1e30)];
  return { colouring: +$("colouring").value, heights, palette, dotSize: 1.7 * scan.spacing * $("dots").value };
}

function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    view.draw(camera, style());
    drawOverlay();
  });
}

function drawOverlay() {
  [overlay.width, overlay.height] = [overlay.clientWidth, overlay.clientHeight];
  const radius = +$("radius").value, ring = (x, y, size) => (pen.beginPath(), pen.arc(x, y, size, 0, 7), pen.stroke());
  if (stroke) {
    const colour = app.tool === "eraser" ? "#ffffff" : app.state.classes.find(({ code }) => code === app.active).colour;
    Object.assign(pen, { strokeStyle: `${colour}b0`, lineWidth: 2 * radius, lineCap: "round", lineJoin: "round" });
    for (const place of [stroke.path[0], ...stroke.path]) pen.lineTo(...place);
    pen.stroke();
  }
  Object.assign(pen, { strokeStyle: "white", lineWidth: 2 });
  if (pointer && painting()) ring(...pointer, radius);
  if (ringed) ring(overlay.width / 2, overlay.height / 2, 26);
}

const painting = () => app.tool === "eraser" || (app.tool === "brush" && app.active !== null);

function update(changes) {
  Object.assign(app, changes);
  showPanel(app, {
    choose: (active) => update({ active, tool: "brush" }),
    toggle: (code) => (app.hidden.delete(code) || app.hidden.add(code), redraw()),
    add: (name, code) => edit({ action: "class", name, code }),
  });
}

async function adopt(state) {
  view.setLabels(new Uint8Array(await call("labels")));
  const fresh = state.classes.find(({ code }) => !app.state?.classes.some((each) => each.code === code));
  const active = fresh ?? state.classes.find(({ code }) => code === app.active) ?? state.classes[0];
  if (state.fitted && !app.state?.fitted) $("colouring").value = 3;
  update({ state, active: active?.code ?? null, tool: fresh ? "brush" : app.tool });
  spots = [];
  redraw();
  say(state.fitted ? "Paint over mistakes, then export." : state.classes.length > 1 ? "Choose a class and paint a spot of it. Two classes start the labelling." : "Add two or more classes.");
  document.body.dataset.revision = state.revision;
  call("trust").then((trust) => update({ trust }), () => {});
}

// One request at a time, in the order that the user made them.
function enqueue(work) {
  queue = queue.then(work).catch(async (error) => {
    if (error.status === 409) await call("state").then(adopt).catch(() => {});
    say(error.message, true);
  });
}

function edit(change) {
  enqueue(async () => {
    if (app.state[change.action] === false) return; // nothing to undo or redo
    say("Labelling…");
    await adopt(await call("edit", { ...change, revision: app.state.revision }));
  });
}

function flyTo(target, distance) {
  const from = { target: camera.target, distance: camera.distance }, start = performance.now();
  requestAnimationFrame(function step() {
    const done = Math.min((performance.now() - start) / 500, 1), eased = done * (2 - done);
    camera.target = from.target.map((value, axis) => value + (target[axis] - value) * eased);
    camera.distance = from.distance * (distance / from.distance) ** eased;
    redraw();
    if (done < 1) requestAnimationFrame(step);
  });
}

const moveCamera = (change) => (change(), (ringed = false), redraw());
const actions = {
  brush: () => update({ tool: "brush" }),
  eraser: () => update({ tool: "eraser" }),
  move: () => update({ tool: "move" }),
  undo: () => edit({ action: "undo" }),
  redo: () => edit({ action: "redo" }),
  top: () => moveCamera(() => camera.top()),
  home: () => moveCamera(() => camera.home()),
  suggest: () => enqueue(async () => {
    if (!spots.length) spots = await call("suggestions");
    flyTo(scan.at(spots.shift()), Math.min(scan.spacing * 200, scan.size));
    ringed = true;
    say("Paint the spot in the ring with its true class. If something hides it, orbit or cut from above.");
  }),
};
for (const what of ["labelled", "examples", "model"]) {
  actions[`export-${what}`] = () => enqueue(async () => (say("Exporting…"), say(`Wrote ${(await call("export", { what })).path}`)));
}
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
for (const id of ["colouring", "ceiling", "floor", "dots", "radius"]) $(id).oninput = redraw;
onresize = redraw;

$("add").onsubmit = (event) => {
  event.preventDefault();
  edit({ action: "class", name: $("class-name").value, code: $("class-code").value ? +$("class-code").value : null });
  event.target.reset();
};

onkeydown = (event) => {
  if (event.target.closest("form") || stroke) return;
  const key = event.key.toLowerCase(), chosen = app.state.classes[key - 1];
  const keys = event.ctrlKey || event.metaKey ? { z: event.shiftKey ? "redo" : "undo", y: "redo" } : { b: "brush", e: "eraser", v: "move", t: "top", f: "home", n: "suggest" };
  if (keys[key]) (event.preventDefault(), $(keys[key]).click());
  else if (event.ctrlKey || event.metaKey) return;
  else if (chosen) update({ active: chosen.code, tool: "brush" });
  else if (key === "[" || key === "]") ($("radius").stepUp(key === "]" ? 3 : -3), drawOverlay());
  else if (key === "c") {
    const usable = [...$("colouring").options].filter((option) => !option.disabled);
    usable[(usable.findIndex((option) => option.selected) + 1) % usable.length].selected = true;
    redraw();
  }
};

overlay.oncontextmenu = (event) => event.preventDefault();
overlay.onpointerdown = (event) => {
  overlay.setPointerCapture(event.pointerId);
  document.activeElement.blur();
  pointer = [event.offsetX, event.offsetY];
  dragging = event.shiftKey || event.button === 1 ? "pan" : event.button === 0 && painting() ? "paint" : "orbit";
  if (dragging === "paint") stroke = new Stroke(scan, camera, view.picker(camera, style()), overlay.clientHeight);
  overlay.onpointermove(event);
};
overlay.onpointermove = ({ offsetX: x, offsetY: y }) => {
  const [dx, dy] = pointer ? [x - pointer[0], y - pointer[1]] : [0, 0], height = overlay.clientHeight;
  pointer = [x, y];
  if (dragging === "orbit") (camera.orbit(dx, dy), redraw());
  else if (dragging === "pan") moveCamera(() => camera.pan(dx / height, dy / height));
  else (stroke?.extend(x, y, +$("radius").value), drawOverlay());
};
overlay.onpointerup = overlay.onpointercancel = () => {
  if (stroke?.points.size) edit({ action: "paint", code: app.tool === "eraser" ? -1 : app.active, points: [...stroke.points] });
  ringed &&= !stroke;
  stroke = dragging = null;
};
overlay.onpointerleave = () => ((pointer = null), drawOverlay());
overlay.onwheel = (event) => {
  event.preventDefault();
  const { clientWidth: width, clientHeight: height } = overlay, factor = Math.exp(event.deltaY * (event.deltaMode ? 0.04 : 0.0012));
  if (!stroke) moveCamera(() => camera.zoom(factor, (event.offsetX - width / 2) / height, (event.offsetY - height / 2) / height));
};
overlay.ondblclick = ({ offsetX, offsetY }) => {
  const point = painting() ? -1 : view.picker(camera, style())(Math.round(offsetX), Math.round(offsetY));
  if (point >= 0) flyTo(scan.at(point), camera.distance / 2);
};

$("colouring").options[0].disabled = !scan.coloured;
$("colouring").options[2].disabled = !scan.intense;
$("colouring").value = scan.coloured ? 0 : 1;
await adopt(await call("state"));
