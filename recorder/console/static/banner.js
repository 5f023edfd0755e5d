// A status in the operator's terms: the state, what happened, what became of the take, and what to do next.
import { count } from "./page.js";

const BUTTON_FIXES = { latched: "press Reset, then Enable", disabled: "press Enable" }; // in place of a command
const PICKED_UP = "Check its cable and its power. It is picked up again by itself.";
export const clock = (s) => `${Math.floor(s / 60)}:${String(Math.floor(s % 60)).padStart(2, "0")}`;
const closed = (text) => (text.endsWith(".") ? text : `${text}.`);
export const whole = (text) => text && closed(text[0].toUpperCase() + text.slice(1));
const touch = matchMedia("(pointer: coarse)");

// A tablet has no keys, so there the button is named. A page with other controls gives its own words.
export let byHand = (key, button) => (touch.matches ? `Press ${button}` : `Hold ${key}`);
export const nameControls = (words) => (byHand = words);
export const armsOf = (status) => Object.entries(status.devices ?? {}).filter(([, device]) => "gate" in device);
export const sentence = ({ code, what, fix }) => [what, BUTTON_FIXES[code] ?? fix].filter(Boolean).join(what.endsWith(".") ? " " : "; ");

// `cause` is left out while the line above says the same.
function fate(take, { cause }) {
  if (!take) return "";
  if (take.discarded) return `The last take was discarded. ${byHand("U", "Undo")} to bring it back.`;
  const which = take.brought_back ? "The take that was brought back" : "The last take";
  if (take.status === "complete") {
    if (!take.saved) return `${which} was too short to be saved.`;
    return [`${which}: ${take.outcome ?? "unlabelled"}, ${take.excluded ? "excluded, " : ""}${count(take.steps, "step")}`, ...take.warnings].join(" · ");
  }
  const kept = take.saved ? `It keeps its ${count(take.steps, "step")}, and will not be trained on.` : "Nothing of it was saved.";
  return `${closed(`${which} was cut short${cause ? `: ${take.reason}` : ""}`)} ${kept}`;
}

export function trouble(status) {
  const arms = armsOf(status), latched = arms.find(([, arm]) => arm.gate === "latched");
  const then = latched ? "Then press Reset, then Enable." : "";
  const stopped = arms.find(([, arm]) => arm.robot_stop);
  if (stopped) return [closed(`${stopped[0]} has stopped itself: ${stopped[1].robot_stop}`), `Do that on the robot. ${then || "Then press Enable."}`];
  const problem = status.problems.find(({ code }) => !["latched", "disabled", "homing"].includes(code));
  if (!status.ready && problem) {
    const waits = ["starting", "settling"].includes(problem.code) ? "Wait a moment." : problem.device ? PICKED_UP : "";
    return [closed(problem.what), `${whole(problem.fix) || waits} ${then}`];
  }
  if (latched) return [closed(`${latched[0]} was stopped by: ${latched[1].gate_reason}`), "The robot is ready again. When it is safe, press Reset, then Enable."];
}

// Returns the tone, the state, what happened, what became of the take, and the next step.
export function banner(status) {
  const { state, episode, in_hand: take } = status, arms = armsOf(status);
  if (state === "lost") {
    const next = "It reconnects by itself. Until then, only the robot's emergency stop is sure to stop the arm.";
    return ["lost", "Connection lost", status.problem ?? "This page cannot reach the recorder.", "A running take may still be recording.", next];
  }
  if (state === "starting") return ["busy", "Starting", "Waiting for the devices."];
  if (episode?.saving) return ["busy", "Saving", count(episode.steps, "step")];
  if (episode) {
    const stage = [`stage ${episode.stage}`, status.stages[episode.stage]].filter(Boolean).join(": ");
    return ["recording", `Recording ${clock(episode.elapsed_s)}`, `${count(episode.steps, "step")} · ${stage}`];
  }
  const wasCut = take && take.status !== "complete" && !take.discarded, found = trouble(status);
  if (found) return ["fault", "Fault", found[0], fate(take, { cause: false }), found[1]];
  const last = fate(take, { cause: true }), [problem] = status.problems;
  if (arms.some(([, arm]) => arm.homing)) return ["busy", "Going home", "", last];
  if (problem?.code === "disabled") return ["waiting", "Not ready", "Motion is stopped.", last, "Press Enable."];
  if (problem && problem.code !== "clutch") return ["waiting", "Not ready", whole(problem.what), last, whole(problem.fix)];
  const apart = arms.find(([, arm]) => arm.leader && arm.leader.hold !== "tracking" && arm.control === "teleop");
  if (apart) return ["waiting", apart[1].leader.hold === "released" ? `${byHand("T", "Clutch")} to take hold` : "Meeting the leader", whole(apart[1].leader.text), last];
  const start = byHand("Space", "Start");
  return ["ready", "Ready", "", last, wasCut ? `All is well again. ${start} to record it anew.` : take ? "" : `${start} to start a take.`];
}
