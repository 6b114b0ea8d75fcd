// The two canvases. Each is drawn again, at most once a frame, when something that it shows has changed.
/** @import { Scene } from "../state/scene.js" */
import { element } from "../panel/dom.js";
import { setNotice } from "../panel/messages.js";
import { announce, camera, follow } from "../state/app.js";
import { drawOverlay } from "./overlay.js";
import { Renderer } from "./renderer.js";

const LOST =
  "The browser has taken the graphics card from this page. No stroke is lost: reload if the view stays away.";

export function fitCameraToStage() {
  const { clientWidth, clientHeight } = element("stage");
  Object.assign(camera, { width: Math.max(clientWidth, 1), height: Math.max(clientHeight, 1) });
}

/** @param {Scene} scene */
export function startDrawing(scene) {
  const canvas = element("scene", HTMLCanvasElement);
  const gl = canvas.getContext("webgl2", { antialias: false });
  const pen = element("overlay", HTMLCanvasElement).getContext("2d");
  if (!gl || !pen) throw new Error("this browser has no WebGL 2, or has switched it off");
  let renderer = new Renderer(gl, scene);

  canvas.addEventListener("webglcontextlost", (event) => {
    event.preventDefault(); // which asks for it back
    setNotice("graphics", LOST);
  });
  canvas.addEventListener("webglcontextrestored", () => {
    renderer = new Renderer(gl, scene);
    setNotice("graphics", null);
    announce("points");
  });
  new ResizeObserver(() => {
    fitCameraToStage();
    announce("view");
  }).observe(element("stage"));

  const drawPoints = onceAFrame(() => gl.isContextLost() || renderer.draw());
  const drawOnTop = onceAFrame(() => drawOverlay(pen));
  follow(["view", "settings", "points"], drawPoints);
  follow(["view", "settings", "points", "pointer", "requests"], drawOnTop);
}

/** @param {() => unknown} draw */
function onceAFrame(draw) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
}
