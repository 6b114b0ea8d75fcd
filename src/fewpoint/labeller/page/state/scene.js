// The survey's squares, and the points that are loaded of each. A level holds a quarter of the points of the one before.
/** @import { Pixel, Survey, Vector } from "./types.js" */
import { app, camera, NO_CLASS, NOISE, settings } from "./app.js";

export const BYTES_A_LABEL = 4; // slot, confidence, familiarity, flags
export const [PAINTED, CHANGED] = [1, 4];
export const UNLABELLED = -1; // the revision of a block that the model has not seen
const SAMPLE_POINTS = 30_000;
const STRAY_SHARE = 0.002;

/** The points of one square at one level. */
export class Block {
  revision = UNLABELLED;
  counts = new Uint32Array(256); // of each slot
  hasPaint = false;

  /**
   * @param {Square} square @param {number} level
   * @param {Float32Array} positions from the square's corner @param {Uint8Array} looks @param {Uint8Array} labels
   */
  constructor(square, level, positions, looks, labels) {
    this.square = square;
    this.level = level;
    this.positions = positions;
    this.looks = looks;
    this.count = positions.length / 3;
    this.labels = labels;
    this.relabel(labels, UNLABELLED);
  }

  /** Marks the points whose class changed, and returns their number. @param {Uint8Array} labels @param {number} revision */
  relabel(labels, revision) {
    const before = this.revision === UNLABELLED ? labels : this.labels;
    let nChanged = 0;
    let allFlags = 0;
    this.counts.fill(0);
    for (let at = 0; at < labels.length; at += BYTES_A_LABEL) {
      this.counts[labels[at]]++;
      allFlags |= labels[at + 3];
      if (labels[at] !== before[at]) {
        labels[at + 3] |= CHANGED;
        nChanged++;
      }
    }
    Object.assign(this, { labels, revision, hasPaint: (allFlags & PAINTED) > 0 });
    return nChanged;
  }

  /** @param {number} point @returns {Vector} */
  at(point) {
    const { positions, square } = this;
    return [square.x + positions[3 * point], square.y + positions[3 * point + 1], positions[3 * point + 2]];
  }
}

export class Square {
  low = 0;
  high = 0;
  isInView = true;
  /** @type {Block} */
  overview;
  /** @type {Block} */
  shown;

  /** @param {Survey} survey @param {number} number */
  constructor({ squares, overviewLevel }, number) {
    this.number = number;
    this.x = squares.x[number];
    this.y = squares.y[number];
    this.count = squares.count[number];
    this.tile = squares.tile[number];
    this.finestLevel = squares.finest[number];
    this.wantedLevel = overviewLevel;
    this.overview = new Block(this, overviewLevel, new Float32Array(), new Uint8Array(), new Uint8Array());
    this.shown = this.overview;
  }
}

export class Scene {
  /** The corners of the box that holds all but strays. @type {[Vector, Vector]} */
  bounds = [
    [0, 0, 0],
    [1, 1, 1],
  ];

  /** @param {Survey} survey */
  constructor(survey) {
    this.survey = survey;
    this.squares = survey.squares.count.map((_, number) => new Square(survey, number));
  }

  get blocksInView() {
    return this.squares.filter((square) => square.isInView).map((square) => square.shown);
  }

  /** @param {Block[]} blocks one for each square */
  setOverview(blocks) {
    for (const block of blocks) Object.assign(block.square, { overview: block, shown: block });
    const sample = this.sample(blocks, () => true);
    /** @param {number} share @returns {Vector} */
    const corner = (share) => {
      const [x, y, z] = [0, 1, 2].map((axis) => Float64Array.from(sample, (point) => point[axis]).sort());
      const rank = Math.floor(share * sample.length);
      return [x[rank], y[rank], z[rank]];
    };
    this.bounds = [corner(STRAY_SHARE), corner(1 - STRAY_SHARE)];
    for (const block of blocks) this.#measureHeights(block);
  }

  /** A test of whether a block's point is shown: not cut away, and not of a hidden class. */
  shownTest() {
    const { floor, ceiling, section, hidden } = settings;
    const isHidden = new Uint8Array(256);
    for (const each of [...app.server.classes, NO_CLASS, NOISE]) isHidden[each.slot] = +hidden.includes(each.number);
    return (/** @type {Block} */ { positions, labels, square }, /** @type {number} */ point) => {
      const height = positions[3 * point + 2];
      if (height < floor || height > ceiling || isHidden[labels[BYTES_A_LABEL * point]]) return false;
      if (!section) return true;
      const x = square.x + positions[3 * point] - section.middle[0];
      const y = square.y + positions[3 * point + 1] - section.middle[1];
      const [alongX, alongY] = section.along;
      const isAlong = Math.abs(x * alongX + y * alongY) <= section.halfLength;
      return isAlong && Math.abs(y * alongX - x * alongY) <= section.halfWidth;
    };
  }

  /** Some of the blocks' points that pass a test. @param {Block[]} blocks */
  sample(blocks, passes = this.shownTest(), size = SAMPLE_POINTS) {
    const step = Math.ceil(blocks.reduce((sum, block) => sum + block.count, 1) / size);
    const sample = [];
    for (const block of blocks) {
      for (let point = 0; point < block.count; point += step) {
        if (passes(block, point)) sample.push(block.at(point));
      }
    }
    return sample;
  }

  /** Whether no point in view is left by the cuts and the hidden classes. */
  showsNothing() {
    const isShown = this.shownTest();
    return !this.blocksInView.some((block) => {
      for (let point = 0; point < block.count; point++) if (isShown(block, point)) return true;
      return false;
    });
  }

  /** The front one of the shown points within `aim` of a pixel; or else the nearest to it. @param {Pixel} pixel */
  pick([x, y], aim = 5) {
    const isShown = this.shownTest();
    const [right, up, ahead] = camera.axes;
    const { focal, distance, isParallel } = camera;
    const [aimX, aimY] = [x - camera.width / 2, camera.height / 2 - y];
    let [bestOff, bestDepth] = [Number.POSITIVE_INFINITY, 0];
    let best = null;
    for (const block of this.blocksInView) {
      const corner = camera.relative([block.square.x, block.square.y, 0]);
      const { positions } = block;
      for (let point = 0; point < block.count; point++) {
        const px = positions[3 * point];
        const py = positions[3 * point + 1];
        const pz = positions[3 * point + 2];
        const depth = corner[2] + px * ahead[0] + py * ahead[1] + pz * ahead[2];
        const scale = focal / (isParallel ? distance : distance + depth);
        const dx = (corner[0] + px * right[0] + py * right[1]) * scale - aimX;
        const dy = (corner[1] + px * up[0] + py * up[1] + pz * up[2]) * scale - aimY;
        const off = Math.max(dx * dx + dy * dy, aim * aim);
        const isBetter = off < bestOff || (off === bestOff && depth < bestDepth);
        if (isBetter && scale > 0 && isShown(block, point)) [bestOff, bestDepth, best] = [off, depth, block.at(point)];
      }
    }
    return best;
  }

  /** The point at a pixel, at the depth of what shows there. @param {Pixel} pixel */
  pointAt(pixel) {
    const picked = this.pick(pixel);
    return camera.unproject(pixel, picked ? camera.relative(picked)[2] : 0);
  }

  /** For each slot, its share of the survey's points, as far as those are labelled. */
  shares() {
    const blocks = this.squares.map((square) => square.overview).filter((block) => block.revision !== UNLABELLED);
    const total = blocks.reduce((sum, block) => sum + block.count, 0) || 1;
    return (/** @type {number} */ slot) => blocks.reduce((sum, block) => sum + block.counts[slot], 0) / total;
  }

  /** A thinned square may reach higher and lower than its points show. @param {Block} block */
  #measureHeights({ square, positions, level }) {
    let [low, high] = positions.length ? [positions[2], positions[2]] : [this.bounds[0][2], this.bounds[1][2]];
    for (let at = 2; at < positions.length; at += 3) {
      low = Math.min(low, positions[at]);
      high = Math.max(high, positions[at]);
    }
    const margin = 2 * this.survey.voxel * 2 ** level;
    Object.assign(square, { low: low - margin, high: high + margin });
  }
}
