// What the headset says: the Record page's banner in the controllers' terms, and what only a headset needs.
import { armsOf, banner, nameControls, whole } from "./banner.js";
import { trialBanner, trialTally } from "./evaluation.js";

const MARKS = { left: { a: "X", b: "Y" }, right: { a: "A", b: "B" } };
const ACTIONS = { record: "Start, Success", disable: "STOP MOTION" };
const KEYS = { Space: ["record", "start"], U: ["undo"], T: ["clutch"], W: ["pause"] };
const AIM = "Point a controller straight ahead of you, and hold its stick forward.";

function howTo(side, button) {
  const [name, isLong] = button.split("_"), mark = MARKS[side][name];
  if (mark) return `${isLong ? "Hold" : "Press"} ${mark}`;
  if (name === "stick") return isLong ? "Hold the stick in" : "Click the stick";
  return `${isLong ? "Hold" : "Push"} the stick ${{ up: "forward", down: "back" }[name] ?? name}`;
}

export const legendOf = (side, { buttons }) =>
  Object.entries(buttons).filter(([, action]) => action !== "none")
    .map(([button, action]) => `${howTo(side, button)}: ${ACTIONS[action] ?? whole(action.replaceAll("_", " ")).slice(0, -1)}`);

function byController(hands, key, name) {
  const all = Object.entries(hands).sort().reverse().flatMap(([side, { buttons }]) => Object.entries(buttons).map(([button, action]) => ({ side, button, action })));
  const found = all.find(({ action }) => KEYS[key]?.includes(action));
  return found ? howTo(found.side, found.button) : `Press ${name} in the console`;
}

// A handheld gripper drives no arm, and so may do without.
export const needsForward = (status, hands) => Object.values(hands ?? {}).some(({ arm, device }) => arm || status?.devices?.[device]?.tracking === "no_forward");

// The tone, the title and the lines of the main card. `news` is a recent warning, if there is one.
export function storyOf({ status, hands, controllers, isAsking, news }) {
  if (!status) return ["busy", "Connecting", []];
  nameControls((key, name) => byController(hands ?? {}, key, name));
  const isCut = status.state === "lost" || !hands;
  let [tone, title, ...lines] = isCut ? banner({ ...status, state: "lost" }) : (status.evaluation ? trialBanner : banner)(status);
  if (isCut) return [tone, title, lines.filter(Boolean)];
  const sides = Object.keys(hands), unseen = sides.filter((side) => controllers[side]?.grip === null);
  const asleep = sides.filter((side) => !controllers[side] && !status.devices[hands[side].device]?.optional);
  const notes = unseen.map((side) => `The headset cannot see the ${side} controller.`);
  if (asleep.length) [tone, title, lines] = ["fault", `Pick up the ${asleep.join(" and the ")} controller`, ["Squeeze its trigger to wake it.", lines[1]]];
  else if (isAsking && (status.episode || tone === "fault")) notes.push(`Which way is forward? ${AIM}`);
  else if (isAsking) return ["waiting", "Which way is forward?", [AIM, ...notes]];
  for (const [name, arm] of armsOf(status)) notes.push(arm.limited_by && `${name}: ${arm.limited_by}`, arm.slow && `${name}: slow mode`);
  if (status.unrecorded_driving) notes.push("The robot is being driven, but nothing is recording.");
  const { evaluation, goal, good_episodes: good = 0, task, episode } = status;
  const tally = evaluation ? trialTally(evaluation) : episode ? "" : `${good}${goal ? ` of ${goal}` : ""} good · ${task?.trim() || "No task is set"}`;
  return [tone, title, [...lines, ...notes, tone !== "fault" && news, tone !== "fault" && tally].filter(Boolean)];
}
