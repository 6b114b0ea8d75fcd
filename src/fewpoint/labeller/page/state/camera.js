// A camera with z up. It zooms towards, and orbits about, the point that is under the pointer.
/** @import { Pixel, Vector } from "./types.js" */
import { clamp, dot, minus, plus } from "./vectors.js";

const FOCAL_HEIGHTS = 1.2; // the focal length, in heights of the view
const RADIANS_A_PIXEL = 0.006;

/** @typedef {Pick<Camera, "target" | "distance" | "turn" | "tilt" | "isParallel">} Pose */

export class Camera {
  /** @type {Vector} */
  target = [0, 0, 0];
  distance = 1;
  turn = 0.4;
  tilt = 0.75;
  isParallel = false;
  width = 1;
  height = 1;
  nearest = 0;
  farthest = Number.POSITIVE_INFINITY;

  /** @returns {Pose} */
  get pose() {
    const { target, distance, turn, tilt, isParallel } = this;
    return { target, distance, turn, tilt, isParallel };
  }

  get focal() {
    return FOCAL_HEIGHTS * this.height;
  }

  /** Right, up and ahead. @returns {[Vector, Vector, Vector]} */
  get axes() {
    const [cosTurn, sinTurn] = [Math.cos(this.turn), Math.sin(this.turn)];
    const [cosTilt, sinTilt] = [Math.cos(this.tilt), Math.sin(this.tilt)];
    return [
      [cosTurn, -sinTurn, 0],
      [sinTurn * sinTilt, cosTurn * sinTilt, cosTilt],
      [sinTurn * cosTilt, cosTurn * cosTilt, -sinTilt],
    ];
  }

  /** How far a point is to the right of the target, above it and beyond it. @param {Vector} point @returns {Vector} */
  relative(point) {
    const offset = minus(point, this.target);
    const [right, up, ahead] = this.axes;
    return [dot(offset, right), dot(offset, up), dot(offset, ahead)];
  }

  /** The pixels that a unit of length covers, that far beyond the target. @param {number} beyond */
  scaleAt(beyond) {
    return this.focal / (this.isParallel ? this.distance : this.distance + beyond);
  }

  /** @param {Vector} point @returns {Pixel} */
  project(point) {
    const [right, up, beyond] = this.relative(point);
    const scale = this.scaleAt(beyond);
    return [this.width / 2 + right * scale, this.height / 2 - up * scale];
  }

  /** The point at a pixel, that far beyond the target. @param {Pixel} pixel */
  unproject([x, y], beyond = 0) {
    const scale = this.scaleAt(beyond);
    return this.#fromRelative([(x - this.width / 2) / scale, (this.height / 2 - y) / scale, beyond]);
  }

  /** The distance from which a box of that width and height fills the view. @param {number} width @param {number} height */
  distanceToFit(width, height) {
    return this.focal * Math.max(width / this.width, height / this.height);
  }

  /** Move the target along the line of sight to a point's depth. The picture stays as it is. @param {Vector} point */
  focusOn(point) {
    const beyond = this.relative(point)[2];
    this.target = plus(this.target, this.axes[2], beyond);
    this.distance += this.isParallel ? 0 : beyond;
  }

  /** By pixels, about a point that stays where it is on the screen. @param {number} dx @param {number} dy */
  orbit(dx, dy, pivot = this.target) {
    const before = this.relative(pivot);
    this.turn += dx * RADIANS_A_PIXEL;
    this.tilt = clamp(this.tilt + dy * RADIANS_A_PIXEL, -Math.PI / 2, Math.PI / 2);
    this.target = plus(this.target, minus(pivot, this.#fromRelative(before)));
  }

  /** @param {number} dx @param {number} dy */
  pan(dx, dy) {
    this.target = this.unproject([this.width / 2 - dx, this.height / 2 - dy]);
  }

  /** Towards a point that stays where it is on the screen. @param {number} factor */
  zoom(factor, anchor = this.target) {
    this.focusOn(anchor);
    const distance = clamp(this.distance * factor, Math.min(this.nearest, this.distance), this.farthest);
    this.target = plus(anchor, minus(this.target, anchor), distance / this.distance);
    this.distance = distance;
  }

  /** @param {Vector} relative */
  #fromRelative([toRight, upwards, beyond]) {
    const [right, up, ahead] = this.axes;
    return plus(plus(plus(this.target, right, toRight), up, upwards), ahead, beyond);
  }
}
