// The export buttons, and the progress of an export.
/** @import { Loader } from "../requests/loader.js" */
import { button, element } from "../panel/dom.js";
import { complain, say } from "../panel/messages.js";
import { call, Failure } from "../requests/api.js";
import { adopt, announce, app, follow } from "../state/app.js";

const KINDS = ["labelled", "examples", "model"];
const POLL_MILLISECONDS = 200;

/** @param {Loader} loader */
export function offerExports(loader) {
  let isExporting = false;

  /** The server refuses if the labels are not those that this tab shows. @param {string} what */
  async function run(what) {
    say("Exporting…");
    adopt(await call("export", { what, revision: loader.shownRevision }));
    while (app.server.export?.running) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      adopt(await call("state"));
    }
    const { error, path } = app.server.export ?? {};
    if (error) throw new Failure(error, 500);
    say(`Wrote ${path}`);
  }

  for (const what of KINDS) {
    button(`export-${what}`).onclick = async () => {
      isExporting = true;
      announce("requests");
      await run(what).catch((failure) => {
        complain(`the export was not made: ${failure.message}`);
        say("Nothing was exported.");
      });
      isExporting = false;
      announce("requests");
    };
  }

  follow(["server", "requests"], () => {
    const { fitted, revision, export: job } = app.server;
    const isBusy = isExporting || job?.running || app.nUnsaved > 0 || loader.shownRevision < revision;
    for (const what of KINDS) button(`export-${what}`).disabled = isBusy || (what !== "examples" && !fitted);
    Object.assign(element("export-progress"), { hidden: !job?.running, value: job?.done ?? 0 });
  });
}
