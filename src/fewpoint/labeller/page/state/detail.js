// Which squares are in view, and how much detail each should have within a budget of points.
/** @import { Scene, Square } from "./scene.js" */
/** @import { Vector } from "./types.js" */
import { camera, settings } from "./app.js";

const BUDGET = 700_000; // points in view. A stroke relabels them all, so this bounds how long it takes.
const FINE_ENOUGH = 1.5; // pixels between points

/** @param {Scene} scene */
export function planDetail({ squares, survey }) {
  if (survey.overviewLevel === 0) return;
  const pointsAt = (/** @type {Square} */ square, /** @type {number} */ level) => square.count / 4 ** level;
  const refinements = [];
  let spent = 0;
  for (const square of squares) {
    square.isInView = isInSection(square, survey.side) && isOnScreen(square, survey.side);
    square.wantedLevel = survey.overviewLevel;
    if (!square.isInView) continue;
    spent += pointsAt(square, survey.overviewLevel);
    const scale = scaleOf(square, survey.side);
    for (let level = survey.overviewLevel; level > square.finestLevel; level--) {
      const gap = survey.voxel * 2 ** level * scale;
      if (gap > FINE_ENOUGH) refinements.push({ square, level, gap });
    }
  }
  refinements.sort((one, other) => other.gap - one.gap);
  for (const { square, level } of refinements) {
    const cost = pointsAt(square, level - 1) - pointsAt(square, level);
    const isNearest = square === refinements[0].square; // however crowded it is
    if (square.wantedLevel === level && (spent + cost <= BUDGET || isNearest)) {
      square.wantedLevel = level - 1;
      spent += cost;
    }
  }
}

/** From a point to the nearest part of a square. @param {Square} square @param {number} side @param {Vector} point */
export function distanceTo(square, side, [x, y, z]) {
  const outside = (/** @type {number} */ value, /** @type {number} */ low, /** @type {number} */ high) =>
    Math.max(low - value, value - high, 0);
  const across = Math.hypot(outside(x, square.x, square.x + side), outside(y, square.y, square.y + side));
  return Math.hypot(across, outside(z, square.low, square.high));
}

/** Pixels to a unit of length, with a bonus near the middle of the view. @param {Square} square @param {number} side */
function scaleOf(square, side) {
  const eye = camera.unproject([camera.width / 2, camera.height / 2], -camera.distance * 0.999);
  const away = camera.isParallel ? camera.distance : distanceTo(square, side, eye);
  return camera.focal / (away + distanceTo(square, side, camera.target) / 2 + camera.nearest);
}

/** @param {Square} square @param {number} side */
function isInSection(square, side) {
  const { section } = settings;
  if (!section) return true;
  const [x, y] = [square.x + side / 2 - section.middle[0], square.y + side / 2 - section.middle[1]];
  const [alongX, alongY] = section.along;
  const reach = ((Math.abs(alongX) + Math.abs(alongY)) * side) / 2;
  const isAlong = Math.abs(x * alongX + y * alongY) <= section.halfLength + reach;
  return isAlong && Math.abs(y * alongX - x * alongY) <= section.halfWidth + reach;
}

/** Unless all its corners lie beyond one edge of the view. @param {Square} square @param {number} side */
function isOnScreen(square, side) {
  const [slopeX, slopeY] = [camera.width / 2 / camera.focal, camera.height / 2 / camera.focal];
  let beyondAll = 0b1111;
  for (let corner = 0; corner < 8 && beyondAll; corner++) {
    const [x, y] = [square.x + (corner & 1 ? side : 0), square.y + (corner & 2 ? side : 0)];
    const [right, up, beyond] = camera.relative([x, y, corner & 4 ? square.high : square.low]);
    const away = camera.distance + (camera.isParallel ? 0 : beyond);
    const edges = [right > slopeX * away, right < -slopeX * away, up > slopeY * away, up < -slopeY * away];
    beyondAll &= edges.reduce((bits, isBeyond, edge) => bits | (+isBeyond << edge), 0);
  }
  return !beyondAll;
}
