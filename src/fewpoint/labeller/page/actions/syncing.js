// Keeps the page in step with the server, and says so when it is not.
/** @import { Failure } from "../requests/api.js" */
/** @import { Loader } from "../requests/loader.js" */
/** @import { Outbox } from "../requests/outbox.js" */
import { counted, element } from "../panel/dom.js";
import { call } from "../requests/api.js";
import { adopt, announce, app, follow } from "../state/app.js";
import { UNLABELLED } from "../state/scene.js";

const POLL_MILLISECONDS = 1500; // which is how another tab's edits arrive
const SETTLE_MILLISECONDS = 120; // of rest, before detail is asked for

/** @param {Outbox} outbox @param {Loader} loader */
export function keepInStep(outbox, loader) {
  /** @type {Failure | null} */
  let lostContact = null;
  let settling = 0;
  let trustRevision = UNLABELLED;

  async function poll() {
    try {
      adopt(await call("state"));
      lostContact = null;
      await outbox.send();
      loader.update();
    } catch (failure) {
      lostContact = /** @type {Failure} */ (failure);
    }
    announce("requests");
    setTimeout(poll, POLL_MILLISECONDS);
  }

  async function updateTrust() {
    const { revision } = app.server;
    if (trustRevision === revision || loader.shownRevision !== revision || app.nUnsaved) return;
    trustRevision = revision;
    app.trust = await call("trust").catch(() => ({}));
    announce("server");
  }

  follow(["server"], () => loader.update());
  follow(["view"], () => {
    loader.plan();
    clearTimeout(settling);
    settling = setTimeout(() => {
      settling = 0;
      loader.update();
    }, SETTLE_MILLISECONDS);
    announce("requests");
  });
  follow(["server", "requests"], () => {
    showUnsaved(lostContact ?? outbox.obstacle);
    showLoading(loader);
    updateTrust();
    // For tests and benchmarks, which wait on the page as a user would.
    const isDone = loader.isIdle && !settling && !app.nUnsaved && loader.shownRevision === app.server.revision;
    Object.assign(document.body.dataset, { revision: loader.shownRevision, idle: isDone && !loader.hasWork });
  });
  poll();
}

/** @param {Failure | null} obstacle */
function showUnsaved(obstacle) {
  const waiting = app.nUnsaved
    ? `${counted(app.nUnsaved, "edit")} not saved yet, but kept in this browser`
    : "All is saved";
  const text = obstacle ? `${waiting}; ${obstacle.message}.` : "";
  Object.assign(element("unsaved"), { textContent: text, hidden: !obstacle });
}

/** @param {Loader} loader */
function showLoading({ scene }) {
  const blocks = scene.blocksInView;
  const nReady = blocks.filter(
    (block) => block.revision !== UNLABELLED && block.level === block.square.wantedLevel,
  ).length;
  let text = "";
  if (nReady < blocks.length) text = `Reading the view: ${Math.floor((100 * nReady) / blocks.length)}%`;
  else if (app.server.fitted && blocks.some((block) => block.level > block.square.finestLevel)) {
    text = "Thinned parts show a draft. Zoom in for the labels that are exported.";
  }
  Object.assign(element("loading"), { textContent: text, hidden: !text });
}
