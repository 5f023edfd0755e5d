// The headset's page before and after VR: what to know, a stop, and the way in.
import { connect } from "./link.js";
import { $, notice } from "./page.js";
import { newsOf, play } from "./sounds.js";
import { stopper } from "./stop.js";
import { SPACE, runSession } from "./vr-session.js";

const MODE = "immersive-ar", CAMERAS = "vr-cameras";
const NO_PASSTHROUGH = "This browser cannot show the room in VR. Open this page in the browser of a headset that has passthrough, such as a Quest.";
let hear;

stopper(connect((status) => {
  const news = newsOf(status);
  notice("lost", status.state === "lost" ? "This page cannot reach the recorder. It keeps trying. If that lasts, run `recorder headset` again." : "");
  play(news);
  hear?.(status, news);
}));

function onEnd(why = "") {
  hear = undefined;
  notice("problem", why);
  $("enter").disabled = false;
}

$("enter").onclick = async () => {
  let session;
  $("enter").disabled = true;
  try {
    session = await navigator.xr.requestSession(MODE, { requiredFeatures: [SPACE] });
    hear = await runSession(session, { withCameras: $("cameras").checked, onEnd });
    notice("problem", "");
  } catch (error) {
    onEnd(`VR did not start: ${error.message}`);
    session?.end().catch(() => {}); // it may have ended already
  }
};
$("cameras").checked = localStorage.getItem(CAMERAS) === "true";
$("cameras").onchange = () => localStorage.setItem(CAMERAS, $("cameras").checked);

if (await navigator.xr?.isSessionSupported(MODE)) $("enter").disabled = false;
else notice("problem", NO_PASSTHROUGH);
