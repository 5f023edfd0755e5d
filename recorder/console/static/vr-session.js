// One stay in VR: sends the controllers with each frame, lets go whenever they cannot be believed, and draws.
import { play } from "./sounds.js";
import { buzzer } from "./vr-buzz.js";
import { Forward, SIDES, measured, readControllers } from "./vr-controllers.js";
import { openLine } from "./vr-line.js";
import { sceneOf } from "./vr-scene.js";
import { viewOf } from "./vr-view.js";
import { needsForward } from "./vr-words.js";

export const SPACE = "local-floor";
const NEWS_MS = 6000;

// Returns the function that takes each status and its news. `onEnd` gets the reason, if it was not the operator's wish.
export async function runSession(session, { withCameras, onEnd }) {
  const space = await session.requestReferenceSpace(SPACE), draw = sceneOf(session);
  const view = viewOf({ withCameras }), forward = new Forward(), buzz = buzzer(), leaving = new AbortController();
  let status, controllers = {}, resets = 0, news, refusal;

  const leave = (why) => ((refusal ??= why), session.end());
  const line = openLine({ onRefusal: leave, onLoss: () => (play("fault"), buzzAll("fault")) });
  const buzzAll = (kind) => Object.values(controllers).forEach(({ source }) => buzz(source, kind));
  const letGo = () => line.send({ active: false });
  const isAsking = () => forward.yaw === null && needsForward(status, line.hands());

  function messageOf(side) {
    if (!controllers[side]) return null;
    const { grip, trigger, buttons } = controllers[side], isGesture = forward.takes(side) && line.hands()?.[side]?.buttons.up !== "disable";
    return {
      position: grip && [..."xyz"].map((axis) => grip.position[axis]),
      orientation: grip && [..."xyzw"].map((axis) => grip.orientation[axis]),
      trigger,
      buttons: buttons.filter((name) => !(isGesture && name === "up")),
    };
  }

  function send(frame, nowMs, head) {
    // A headset that has lost the room has lost the controllers' place in it. And an operator who is not told
    // the recorder's state must not drive, though the buttons still go out, for the sake of a stop.
    controllers = readControllers(frame, space, controllers, { isBlind: !measured(head) || !status?.devices });
    for (const side of SIDES.filter((side) => controllers[side] && (isAsking() || forward.takes(side)))) {
      if (!forward.watch(side, controllers[side], nowMs)) continue;
      buzz(controllers[side].source, "saved");
      news = undefined; // it asked for this
    }
    // The poses are those that the headset expects for the moment when this frame is shown.
    line.send({ time_ms: frame.predictedDisplayTime ?? nowMs, resets, forward: forward.direction, left: messageOf("left"), right: messageOf("right") });
  }

  function onFrame(nowMs, frame) {
    if (session.visibilityState === "hidden") return;
    const head = frame.getViewerPose(space);
    if (session.visibilityState === "visible") send(frame, nowMs, head); // first, so that no pose waits for the drawing
    const state = { status, controllers, hands: line.hands(), forwardYaw: forward.yaw, isAsking: isAsking(), news: performance.now() < news?.untilMs && news.text };
    if (head) draw(head, view.items(head.transform, nowMs, state));
  }

  session.requestAnimationFrame(function next(nowMs, frame) {
    try {
      onFrame(nowMs, frame);
      session.requestAnimationFrame(next);
    } catch (error) {
      leave(`The view failed (${error.message}). Enter VR again.`);
    }
  });

  // It comes before the first frame that has the new origin.
  space.addEventListener("reset", () => (resets++, forward.forget()));
  // A removed headset is hidden, and the system's menu blurs the session.
  session.addEventListener("visibilitychange", letGo);
  // The session's own state says when to go on, since a browser may hide the flat page for all of a session.
  document.addEventListener("visibilitychange", letGo, { signal: leaving.signal });
  session.addEventListener("end", () => {
    line.close();
    view.close();
    leaving.abort();
    onEnd(refusal);
  });

  return function hear(next, kind) {
    if (status?.state === "lost" && next.state !== "lost") line.reopen(); // it may be dead without our knowing
    status = next;
    if (kind) buzzAll(kind);
    const told = status.notices?.findLast((notice) => notice.kind === kind);
    if (told) news = ["warning", "fault"].includes(kind) ? { text: told.text, untilMs: performance.now() + NEWS_MS } : undefined;
    for (const [side, { source, buttons }] of Object.entries(controllers)) {
      if (buttons.includes("grip") && status.devices?.[line.hands()?.[side]?.arm]?.limited_by) buzz(source, "limit");
    }
  };
}
