// Makes edits, and tells the user what each has done.
/** @import { Offer } from "../panel/messages.js" */
/** @import { Scene } from "../state/scene.js" */
/** @import { Answer, Change, Pixel } from "../state/types.js" */
import { gestureColour, gestureRadius } from "../drawing/overlay.js";
import { chooseClass } from "../panel/classes.js";
import { counted } from "../panel/dom.js";
import { complain, say } from "../panel/messages.js";
import { Failure } from "../requests/api.js";
import { Outbox } from "../requests/outbox.js";
import { announce, app, camera, change, classNumbered, settings } from "../state/app.js";

const FLASH_MILLISECONDS = 450;
/** @type {Record<string, string>} */
const DONE = {
  undo: "Undone.",
  redo: "Redone.",
  merge: "Merged.",
  clear: "Cleared.",
  delete: "Deleted.",
  change: "Saved.",
};

export class Editing {
  /** What the last edit did, until its labels come. @type {{text: string, offers: Offer[]} | null} */
  #report = null;
  #flashTimer = 0;

  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    this.outbox = new Outbox(scene.survey.folder, (edit, outcome) => this.#tell(edit, outcome));
  }

  /** Whether it was saved. @param {Change} edit */
  async submit(edit) {
    return !((await this.outbox.add(edit)) instanceof Failure);
  }

  /** @param {number} number @param {object} changes */
  changeClass(number, changes) {
    return this.submit({ action: "change", number, ...changes });
  }

  /** Whether it was added. @param {string} name @param {number | null} code */
  async addClass(name, code) {
    const outcome = await this.outbox.add({ action: "add", name, code });
    if (outcome instanceof Failure) return false;
    if (outcome.number !== null) chooseClass(outcome.number);
    return true;
  }

  /** Whether the present tool can paint. If it cannot, the user is told why. */
  checkTool() {
    const active = classNumbered(settings.active);
    if (settings.tool === "eraser") return true;
    if (!active) {
      say("Add a class first, and then paint a spot of it. To turn the view, hold Alt or press V.");
    } else if (active.locked) {
      const unlock = { label: `Unlock ${active.name}`, act: () => this.changeClass(active.number, { locked: false }) };
      say(`${active.name} is locked, so it is not given. Add a class of your own, or unlock it.`, [unlock]);
    } else if (settings.hidden.includes(active.number)) {
      const show = {
        label: "Show it",
        act: () => change({ hidden: settings.hidden.filter((each) => each !== active.number) }),
      };
      say(`${active.name} is hidden, so you would not see what you paint.`, [show]);
    } else {
      return true;
    }
    return false;
  }

  /** The server finds the points, from the path and from what was in view. @param {Pixel[]} path */
  paint(path) {
    const { tool, radius, through, teaches, only, active, floor, ceiling, section, hidden } = settings;
    const { target, axes, distance, focal, isParallel, width, height } = camera;
    const blocks = this.scene.blocksInView.map((block) => [block.square.number, block.level]);
    const eye = { target, axes, distance, focal, isParallel, width, height };
    const view = { ...eye, floor, ceiling, section, hidden, blocks, layout: this.scene.survey.layout };
    const limit = only.length && tool !== "eraser" ? only : null;
    const gesture = {
      action: "gesture",
      tool,
      view,
      path,
      radius,
      through,
      teaches,
      only: limit,
      number: active ?? -1,
    };

    app.focus = this.scene.pointAt(path[0]);
    const beyond = camera.relative(app.focus)[2];
    const points = path.map((pixel) => camera.unproject(pixel, beyond));
    app.ring = null;
    say("Labelling…");
    this.outbox.add(gesture, { points, radius: gestureRadius() / camera.scaleAt(beyond), colour: gestureColour() });
  }

  /** The labels in view have come. @param {number} nChanged @param {boolean} isExact */
  showChanges(nChanged, isExact) {
    const { text, offers } = this.#report ?? { text: "Another tab has made an edit.", offers: [] };
    const count = isExact || !nChanged ? nChanged : +nChanged.toPrecision(2);
    const where = this.scene.survey.overviewLevel ? " in view" : "";
    const changes = `${isExact ? "" : "About "}${counted(count, "point")}${where} changed class.`;
    say(
      app.server.fitted ? `${text} ${nChanged ? changes : `No point${where} changed class.`}` : `${text} ${hint()}`,
      offers,
    );
    this.#report = app.nUnsaved ? this.#report : null;
    if (nChanged) this.#flash();
  }

  #flash() {
    app.isFlashing = true;
    clearTimeout(this.#flashTimer);
    this.#flashTimer = setTimeout(() => {
      app.isFlashing = false;
      announce("points");
    }, FLASH_MILLISECONDS);
  }

  /** @param {Change} edit @param {Answer | Failure} outcome */
  #tell(edit, outcome) {
    if (outcome instanceof Failure) {
      const isHarmless = ["undo", "redo"].includes(edit.action) && outcome.status === 400;
      if (!isHarmless) complain(`${edit.action === "gesture" ? "a stroke was not saved: " : ""}${outcome.message}`);
      say(hint());
      return;
    }
    const report =
      edit.action === "gesture"
        ? this.#describeStroke(edit, outcome)
        : { text: DONE[edit.action] ?? "Added.", offers: [] };
    if (outcome.saved) this.#report = report;
    say(report.text, report.offers);
  }

  /** A class that a file gives changes only where it is painted, so the user is offered to relabel it. @param {Change} edit @param {Answer} answer */
  #describeStroke(edit, { points, spared, covered, saved }) {
    const isEraser = edit.tool === "eraser";
    const sentences = points ? [`${isEraser ? "Erased" : "Painted"} ${counted(points, "point")}.`] : [];
    const offers = [];
    for (const each of app.server.classes) {
      if (spared[each.number])
        sentences.push(`${each.name} is locked: ${counted(spared[each.number], "point")} left alone.`);
      if (covered[each.number]) sentences.push(`The rest of the file's ${each.name} keeps its class.`);
      if (each.own && !each.relabelled && !isEraser && (spared[each.number] || covered[each.number])) {
        offers.push({ label: `Relabel ${each.name}`, act: () => this.changeClass(each.number, { relabelled: true }) });
      }
    }
    const limit = edit.only ? " of the classes that it is limited to" : "";
    const nothing = isEraser ? "There is no paint there." : `That took no new point${limit}.`;
    return { text: sentences.join(" ") || (saved ? "Saved." : nothing), offers };
  }
}

/** What to do next. */
export function hint() {
  const { classes, fitted } = app.server;
  if (classes.length && classes.every((each) => each.locked)) {
    return "The file's own classes are locked. Add a class of your own, or choose one and press Relabel.";
  }
  if (fitted) return "Paint over mistakes, and then export.";
  const untaught = classes.find((each) => !each.taught);
  if (untaught) return `Paint a spot of ${untaught.name}.`;
  return classes.length
    ? "Add a second class: two start the labelling."
    : "Add a class on the left, and paint a spot of it.";
}
