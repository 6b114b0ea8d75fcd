// Loads the survey and ties the modules together: state, requests, drawing, the panel, actions and input.
import { Editing, hint } from "./actions/editing.js";
import { offerExports } from "./actions/exporting.js";
import { Navigation } from "./actions/navigation.js";
import { keepInStep } from "./actions/syncing.js";
import { fitCameraToStage, startDrawing } from "./drawing/stage.js";
import { listenToKeys } from "./input/keys.js";
import { Pointer } from "./input/pointer.js";
import { showClasses } from "./panel/classes.js";
import { showEditor } from "./panel/editor.js";
import { complain, say } from "./panel/messages.js";
import { showToolbar } from "./panel/toolbar.js";
import { showViewbar } from "./panel/viewbar.js";
import { call } from "./requests/api.js";
import { Loader } from "./requests/loader.js";
import { adopt, announce, keepOverReloads, settings } from "./state/app.js";
import { Scene } from "./state/scene.js";

async function start() {
  const [survey, state] = await Promise.all([call("survey"), call("state")]);
  const scene = new Scene(survey);
  const editing = new Editing(scene);
  const loader = new Loader(scene, {
    relabelled: (nChanged, isExact) => editing.showChanges(nChanged, isExact),
    failed: (failure) => [0, 403].includes(failure.status) || complain(failure.message),
  });
  await loader.loadOverview();

  const navigation = new Navigation(scene);
  fitCameraToStage();
  navigation.showAll();
  settings.colouring = survey.hasColour ? "colour" : "height";
  adopt(state);
  keepOverReloads(survey.layout);

  startDrawing(scene);
  showClasses(scene, editing);
  showEditor(editing);
  showToolbar(editing);
  showViewbar(scene, navigation);
  offerExports(loader);
  listenToKeys(new Pointer(scene, editing, navigation), navigation);
  say(hint());
  keepInStep(editing.outbox, loader);
  announce("server");
}

addEventListener("error", (event) => complain(event.message));
start().catch((error) => {
  say("The scan could not be shown.");
  complain(error.message);
});
