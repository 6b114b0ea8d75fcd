// Keeps the loaded points and their labels up with the view and with the server.
// There are two lanes, so that the labels after a stroke never wait for a tile that is seen for the first time.
/** @import { Scene, Square } from "../state/scene.js" */
import { announce, app, camera } from "../state/app.js";
import { distanceTo, planDetail } from "../state/detail.js";
import { Block, BYTES_A_LABEL, UNLABELLED } from "../state/scene.js";
import { call, Failure } from "./api.js";

const KEPT_OUT_OF_VIEW = 1_500_000; // points of detail
const BYTES_A_POSITION = 12;
const BYTES_A_LOOK = 4;

/** @typedef {{relabelled: (nChanged: number, isExact: boolean) => void, failed: (failure: Failure) => void}} Listener */

export class Loader {
  #isRelabelling = false;
  #isLoading = false;
  /** The revision that all labelled blocks in view have. */
  shownRevision = UNLABELLED;

  /** @param {Scene} scene @param {Listener} listener */
  constructor(scene, listener) {
    this.scene = scene;
    this.listener = listener;
  }

  get isIdle() {
    return !this.#isRelabelling && !this.#isLoading;
  }

  async loadOverview() {
    this.scene.setOverview(await fetchPoints(this.scene.squares));
  }

  get hasWork() {
    return this.#nextJob() !== null || this.#staleInView().length > 0;
  }

  /** Follow the camera, with the points that are at hand. */
  plan() {
    planDetail(this.scene);
    this.#dropDetail();
  }

  /** Ask for whatever is needed now. */
  update() {
    this.plan();
    this.#relabelView().then(() => this.#load());
  }

  async #relabelView() {
    if (this.#isRelabelling) return;
    this.#isRelabelling = true;
    try {
      for (let stale = this.#staleInView(); stale.length; stale = this.#staleInView()) {
        const isNews = this.shownRevision < app.server.revision;
        const nChanged = await fetchLabels(stale);
        const isExact = stale.every((block) => block.level === 0);
        if (isNews) this.listener.relabelled(nChanged, isExact);
        this.shownRevision = Math.min(stale[0].revision, app.server.revision);
        announce("points");
      }
      this.shownRevision = app.server.revision;
    } catch (error) {
      this.#fail(error);
    }
    this.#isRelabelling = false;
    for (const [trail, revision] of app.trails) if (revision <= this.shownRevision) app.trails.delete(trail);
    announce("requests");
  }

  async #load() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    try {
      for (let job = this.#nextJob(); job; job = this.#nextJob()) {
        announce("requests");
        await job();
        announce("points");
        await this.#relabelView(); // a stroke may have come meanwhile
      }
    } catch (error) {
      this.#fail(error);
    }
    this.#isLoading = false;
    announce("requests");
  }

  /** One tile's worth: detail in view; labels in view; and last, while the user waits for nothing, the rest. */
  #nextJob() {
    const { squares } = this.scene;
    if (app.path || app.nUnsaved || this.shownRevision < app.server.revision) return null; // a stroke comes first
    const lacking = squares.filter((square) => square.isInView && square.wantedLevel !== square.shown.level);
    if (lacking.length) return () => this.#refine(this.#inNearestTile(lacking));
    const unlabelled = squares.filter((square) => square.isInView && square.shown.revision === UNLABELLED);
    if (unlabelled.length) return () => fetchLabels(this.#inNearestTile(unlabelled).map((square) => square.shown));
    const isLeftOut = (/** @type {Square} */ square) => !square.isInView || square.shown !== square.overview;
    const behind = squares.filter((square) => isLeftOut(square) && square.overview.revision < app.server.revision);
    if (!behind.length) return null;
    return () => fetchLabels(this.#inNearestTile(behind).map((square) => square.overview));
  }

  /** New detail takes the place of labelled points only when it has labels too. @param {Square[]} squares */
  async #refine(squares) {
    const blocks = await fetchPoints(squares);
    for (const block of blocks) {
      if (!app.server.fitted || block.square.shown.revision === UNLABELLED) block.square.shown = block;
    }
    announce("points");
    await fetchLabels(blocks);
    for (const block of blocks) block.square.shown = block;
    this.#dropDetail();
  }

  #dropDetail() {
    let nKept = 0;
    for (const square of this.scene.squares) {
      if (square.shown === square.overview || square.wantedLevel !== square.overview.level) continue;
      nKept += square.shown.count;
      const isWorthKeeping = square.shown.revision >= app.server.revision && nKept <= KEPT_OUT_OF_VIEW;
      if (square.isInView || !isWorthKeeping) square.shown = square.overview;
    }
  }

  #staleInView() {
    const isStale = (/** @type {Block} */ { revision }) => revision !== UNLABELLED && revision < app.server.revision;
    return this.scene.blocksInView.filter(isStale);
  }

  /** @param {Square[]} squares */
  #inNearestTile(squares) {
    const distances = squares.map((square) => distanceTo(square, this.scene.survey.side, app.focus ?? camera.target));
    const { tile } = squares[distances.indexOf(distances.reduce((least, each) => Math.min(least, each)))];
    return squares.filter((square) => square.tile === tile);
  }

  /** @param {unknown} error */
  #fail(error) {
    if (!(error instanceof Failure)) throw error;
    this.listener.failed(error);
  }
}

/** At the levels that they want. `display.py` gives the order of the bytes. @param {Square[]} squares */
async function fetchPoints(squares) {
  const wanted = squares.map((square) => [square.number, square.wantedLevel]);
  /** @type {ArrayBuffer} */
  const bytes = await call("points", wanted);
  const counts = new Uint32Array(bytes, 0, squares.length);
  let read = counts.byteLength;
  const next = (/** @type {number} */ length) => {
    read += length;
    return bytes.slice(read - length, read);
  };
  return squares.map((square, place) => {
    const positions = new Float32Array(next(counts[place] * BYTES_A_POSITION));
    const looks = new Uint8Array(next(counts[place] * BYTES_A_LOOK));
    return new Block(square, wanted[place][1], positions, looks, new Uint8Array(next(counts[place] * BYTES_A_LABEL)));
  });
}

/** Returns how many of the survey's points changed their class, judged by those of the blocks. @param {Block[]} blocks */
async function fetchLabels(blocks) {
  const wanted = blocks.map((block) => [block.square.number, block.level]);
  /** @type {ArrayBuffer} */
  const bytes = await call("labels", wanted);
  const [revision] = new Uint32Array(bytes, 0, 1);
  let read = Uint32Array.BYTES_PER_ELEMENT;
  let nChanged = 0;
  for (const block of blocks) {
    const labels = new Uint8Array(bytes, read, block.count * BYTES_A_LABEL);
    if (revision > block.revision) nChanged += block.relabel(labels.slice(), revision) * 4 ** block.level;
    read += labels.length;
  }
  return nChanged;
}
