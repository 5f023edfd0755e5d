// An evaluation in the operator's terms: where it stands, what to do now, and at the end its table.
import { armsOf, byHand, clock, sentence, trouble, whole } from "./banner.js";
import { $, make, notice } from "./page.js";

export const TRIAL_KEYS = { " ": "go_on", s: "success", f: "failure", x: "void", w: "pause" };
const GO_ON = { home: "Go home", homing: "Go home", finish: "Show result", over: "Close" };
const buttons = [...document.querySelectorAll("[data-act]")];
export const trialButton = (name) => buttons.find((button) => button.dataset.act === name);

// What a button stands for now, since two of them have a second meaning.
export const actOf = (name, { phase, paused }) => (name === "go_on" && phase === "over" ? "close" : name === "pause" && paused ? "resume" : name);

function obstacle(status, { phase }) {
  const found = trouble(status), [problem] = status.problems.filter(({ code }) => code === "disabled" || (phase === "scene" && code !== "clutch"));
  if (found) return ["fault", ...found];
  if (problem?.code === "disabled") return ["waiting", "Motion is stopped.", "When it is safe, press Enable."];
  return problem && ["waiting", "", whole(sentence(problem))];
}

// The same five as `banner` gives.
export function trialBanner(status) {
  const now = status.evaluation, { phase, note, total } = now, title = `Trial ${now.trial} of ${total}`;
  if (phase === "over") {
    if (!now.table.length) return ["waiting", "Evaluation stopped", now.remarks.join(" ")];
    return ["ready", "Evaluation done", "", "", now.home ? "" : `${byHand("Space", "Close")} to go back to recording.`];
  }
  if (phase === "homing") return ["busy", title, "Going home.", now.paused ? "It pauses when it is there." : "", "Keep clear of the robot."];
  if (status.episode?.saving) return ["busy", title, "Saving."];
  if (status.episode) {
    const who = armsOf(status).some(([, arm]) => arm.taken_over) ? "You have taken over." : "A policy is driving.";
    return ["recording", title, who, "", "Press Success or Failure as soon as you can tell."];
  }
  if (now.paused) {
    const next = now.attended ? `${byHand("W", "Resume")} when you are ready.` : "Keep clear: Resume moves the robot at once.";
    return ["waiting", "Paused", `${title}. Nothing starts until you resume.`, note, next];
  }
  if (phase === "trial") return ["busy", title, "", "", "Keep clear of the robot."];
  if (phase === "judge") return ["waiting", title, "The trial is over, and has no verdict yet.", "", "Press Success or Failure."];
  if (phase === "finish") return ["ready", "All trials done", "", note, `${byHand("Space", "Show result")}. No trial can be voided after that.`];
  const found = obstacle(status, now);
  if (found) return [found[0], title, found[1], note, found[2]];
  if (phase === "home") return ["ready", title, "", note, `Keep clear. ${byHand("Space", "Go home")} to send the robot to its start.`];
  return ["ready", title, now.ghost ? "Set the scene to match the ghost." : "Set a new scene.", "", `Then keep clear. ${byHand("Space", "Start trial")} to let the policy drive.`];
}

export const trialTally = ({ left_s: left, done, total, table }) => (left == null ? `${table.length ? total : done} of ${total} done` : `${clock(Math.ceil(left))} left`);

let drawn;
export function showEvaluation(now) {
  $("trial-actions").hidden = !now;
  $("take-actions").hidden = Boolean(now);
  $("result").hidden = !now?.table.length;
  $("cameras").hidden = !$("result").hidden;
  if (!now) return;
  notice("go-on", GO_ON[now.phase] ?? "Start trial");
  notice("void", now.last && !["judge", "over"].includes(now.phase) ? `Void trial\u00a0${now.last_trial}` : "Void");
  notice("pause", now.paused ? "Resume" : "Pause");
  for (const button of buttons) button.disabled = !now.acts.includes(actOf(button.dataset.act, now));
  if (drawn === (drawn = JSON.stringify([now.table, now.remarks]))) return;
  const rows = now.table.map((row, at) => make("tr", "", ...row.map((cell) => make(at ? "td" : "th", "", cell))));
  $("result").replaceChildren(make("table", "", ...rows), ...now.remarks.map((text, at) => make("p", at === now.remarks.length - 1 ? "muted" : "", text)));
}
