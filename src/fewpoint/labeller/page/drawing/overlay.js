// What is drawn over the points: the gesture, the strokes that wait for their labels, the brush and the ring.
/** @import { Pixel } from "../state/types.js" */
import { app, camera, classNumbered, settings } from "../state/app.js";

const RING_RADIUS = 24;
export const CLICK_RADIUS = 6;

/** That of the present tool's gesture. */
export function gestureColour() {
  const paints = !["eraser", "section"].includes(settings.tool);
  return (paints && classNumbered(settings.active)?.colour) || "#ffffff";
}

/** Half the width of the present tool's gesture, or 0 if it is an outline. */
export function gestureRadius() {
  const radii = { brush: settings.radius, eraser: settings.radius, segment: CLICK_RADIUS, object: CLICK_RADIUS };
  return { ...radii, section: 1.5, lasso: 0, move: 0 }[settings.tool];
}

/** @param {CanvasRenderingContext2D} pen */
export function drawOverlay(pen) {
  pen.canvas.width = camera.width * devicePixelRatio; // which also clears it
  pen.canvas.height = camera.height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const { points, radius, colour } of app.trails.keys()) {
    const scale = camera.scaleAt(camera.relative(points[0])[2]);
    const path = points.map((point) => camera.project(point));
    if (scale > 0) drawPath(pen, path, radius * scale, colour);
  }
  if (app.path) drawPath(pen, app.path, gestureRadius(), gestureColour());
  if (app.pointer && ["brush", "eraser"].includes(settings.tool)) drawRing(pen, app.pointer, settings.radius);
  if (app.ring && camera.scaleAt(camera.relative(app.ring)[2]) > 0)
    drawRing(pen, camera.project(app.ring), RING_RADIUS);
}

/** @param {CanvasRenderingContext2D} pen @param {Pixel[]} path @param {number} radius @param {string} colour */
function drawPath(pen, path, radius, colour) {
  Object.assign(pen, { lineCap: "round", lineJoin: "round", fillStyle: `${colour}55` });
  Object.assign(
    pen,
    radius ? { strokeStyle: `${colour}b0`, lineWidth: 2 * radius } : { strokeStyle: "white", lineWidth: 1.5 },
  );
  pen.beginPath();
  pen.moveTo(path[0][0] - 0.01, path[0][1]); // so that a dab has a length
  for (const pixel of path) pen.lineTo(...pixel);
  if (!radius) {
    pen.closePath();
    pen.fill("evenodd");
  }
  pen.stroke();
}

/** @param {CanvasRenderingContext2D} pen @param {Pixel} pixel @param {number} radius */
function drawRing(pen, [x, y], radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(pen, { strokeStyle: "#000000a0", lineWidth: 4 }).stroke();
  Object.assign(pen, { strokeStyle: "white", lineWidth: 2 }).stroke();
}
