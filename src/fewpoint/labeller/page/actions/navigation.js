// Moves of the camera that are more than a drag: the whole scan, a section, and a suggested spot.
/** @import { Scene } from "../state/scene.js" */
/** @import { Pixel, Suggestion, Vector } from "../state/types.js" */
import { complain, say } from "../panel/messages.js";
import { call } from "../requests/api.js";
import { announce, app, camera, change, settings, UNCUT } from "../state/app.js";
import { planDetail } from "../state/detail.js";
import { minus, plus } from "../state/vectors.js";

const NEAREST_VOXELS = 3;
const SECTION_VOXELS = 8; // its width at first
const SHORTEST_SECTION = 10; // pixels
const [HOME_TURN, HOME_TILT] = [0.4, 0.85];
const MARGIN = 1.15;

/** The least and the greatest, but for strays. @param {number[]} values */
function ends(values) {
  const sorted = Float64Array.from(values).sort();
  return [0.005, 0.995].map((share) => sorted[Math.floor(share * sorted.length)]);
}

export class Navigation {
  /** @type {{revision: number, spots: Suggestion[]}} */
  #suggested = { revision: -1, spots: [] };

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    const [low, high] = scene.bounds;
    camera.nearest = NEAREST_VOXELS * scene.survey.voxel;
    camera.farthest = 50 * Math.max(Math.hypot(...minus(high, low)), camera.nearest);
  }

  /** To be called after any move. */
  moved() {
    app.focus = null;
    announce("view");
  }

  showAll() {
    const [low, high] = this.scene.bounds;
    const target = plus(low, minus(high, low), 0.5);
    Object.assign(camera, { target, turn: HOME_TURN, tilt: HOME_TILT, isParallel: false });
    const blocks = this.scene.squares.map((square) => square.overview);
    const sample = this.scene.sample(blocks, () => true);
    this.#fit(sample);
    // In perspective the near side takes more room, so the middle of the picture is not that of the scan.
    const [top, bottom] = ends(sample.map((point) => camera.project(point)[1]));
    camera.pan(0, (camera.height - top - bottom) / 2);
    this.#fit(sample);
    change({ section: null, floor: -UNCUT, ceiling: UNCUT });
    this.moved();
  }

  /** Back away until the points are in view. @param {Vector[]} points */
  #fit(points) {
    const needed = points.map((point) => {
      const [right, up, beyond] = camera.relative(point);
      return camera.distanceToFit(2 * Math.abs(right), 2 * Math.abs(up)) * MARGIN - beyond;
    });
    camera.distance = Math.max(ends(needed)[1], camera.nearest);
  }

  lookDown() {
    this.leaveSection();
    Object.assign(camera, { turn: 0, tilt: Math.PI / 2 });
    this.moved();
  }

  /** @param {Pixel} pixel */
  goTo(pixel) {
    const point = this.scene.pick(pixel);
    if (!point) return;
    camera.focusOn(point);
    camera.target = point;
    camera.zoom(0.5);
    this.moved();
  }

  /** Along a line that was drawn on the screen. @param {Pixel} from @param {Pixel} to */
  enterSection(from, to) {
    const [start, end] = [this.scene.pointAt(from), this.scene.pointAt(to)];
    const [x, y] = minus(end, start);
    const length = Math.hypot(x, y);
    if (Math.hypot(to[0] - from[0], to[1] - from[1]) < SHORTEST_SECTION || length < this.scene.survey.voxel) {
      say("Drag a line across the scan, to see a section along it.");
      return;
    }
    const target = plus(start, minus(end, start), 0.5);
    const halfWidth = (SECTION_VOXELS * this.scene.survey.voxel) / 2;
    const poseBeforeSection = settings.section ? settings.poseBeforeSection : camera.pose;
    settings.section = {
      middle: [target[0], target[1]],
      along: [x / length, y / length],
      halfLength: length / 2,
      halfWidth,
    };
    const heights = this.scene.sample(this.scene.blocksInView, undefined, 1e6).map((point) => point[2]);
    const [low, high] = ends(heights.length ? heights : [target[2]]);
    Object.assign(camera, {
      target: [target[0], target[1], (low + high) / 2],
      distance: camera.distanceToFit(length, high - low) * MARGIN,
      turn: Math.atan2(-y, x),
      tilt: 0,
      isParallel: true,
    });
    planDetail(this.scene);
    change({ poseBeforeSection, tool: "lasso" });
    say("Tools now reach only the points of this section.");
    this.moved();
  }

  /** @param {number} width */
  widenSection(width) {
    if (settings.section) change({ section: { ...settings.section, halfWidth: width / 2 } });
    this.moved();
  }

  /** By its own width. @param {number} direction 1 away from the user, or -1 */
  stepSection(direction) {
    const { section } = settings;
    if (!section) return;
    const step = 2 * section.halfWidth * direction;
    const [x, y] = [-section.along[1] * step, section.along[0] * step];
    camera.target = plus(camera.target, [x, y, 0]);
    change({ section: { ...section, middle: [section.middle[0] + x, section.middle[1] + y] } });
    this.moved();
  }

  leaveSection() {
    if (!settings.section) return;
    Object.assign(camera, settings.poseBeforeSection);
    change({ section: null });
    this.moved();
  }

  async showSuggestion() {
    const { revision } = app.server;
    if (this.#suggested.revision !== revision || !this.#suggested.spots.length) {
      say("Looking for a spot…");
      try {
        this.#suggested = { revision, spots: await call("suggestions") };
      } catch (failure) {
        complain(/** @type {Error} */ (failure).message);
        say("No spot was found.");
        return;
      }
    }
    const spot = this.#suggested.spots.shift();
    if (!spot) {
      say("There is no spot to suggest: every point has a class that stays.");
      return;
    }
    const { position, turn, tilt, distance, ceiling } = spot;
    Object.assign(camera, { target: position, turn, tilt, distance, isParallel: false });
    app.ring = position;
    change({ section: null, floor: -UNCUT, ceiling: ceiling ?? UNCUT, hidden: [] });
    const cut = ceiling === null ? "" : " What was above it is cut away; F brings it back.";
    say(`Paint the spot in the ring with its true class.${cut}`);
    this.moved();
  }
}
