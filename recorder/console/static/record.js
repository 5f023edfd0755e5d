// The Record page: draws each status, and turns keys and buttons into orders.
import { armsOf, banner, sentence } from "./banner.js";
import { pauseCameras, showCameras } from "./cameras.js";
import { describer } from "./describe.js";
import { driver } from "./drive.js";
import { TRIAL_KEYS, actOf, showEvaluation, trialBanner, trialButton, trialTally } from "./evaluation.js";
import { holdKeys } from "./keys.js";
import { connect } from "./link.js";
import { $, count, isTyping, keyOf, make, notice, pressable } from "./page.js";
import { newsOf, play } from "./sounds.js";
import { stopper } from "./stop.js";

const KEYS = { " ": "start", s: "success", f: "failure", x: "discard", u: "undo", m: "mark", h: "home", e: "enable", r: "reset", b: "hand_back", t: "clutch", g: "ghost" };
const GHOSTS = { "": "last", last: "first", first: "" };
const TONES = { enabled: "good", disabled: "warn", latched: "bad", saved: "good", warning: "warn", fault: "bad", info: "muted" };
const REFUSAL_MS = 8000;
const button = (action) => document.querySelector(`[data-action="${action}"]`);
const link = connect(show);
const drive = driver(link.send);
const stopping = stopper(link, drive.releaseAll);
const description = describer(link, report);
const drawn = new Map();
let status = { state: "connecting" }, ghost = "", matching = true, refusalTimer, saving, moving;

function fill(id, items, draw = (text) => text) {
  const key = JSON.stringify(items);
  if (drawn.get(id) !== key) $(id).replaceChildren(...items.map(draw));
  drawn.set(id, key);
}

const inControl = (arm) => (arm.taken_over ? "taken over" : ["policy", "replay"].includes(arm.control) ? `a ${arm.control} has control` : "");

function show(next) {
  status = next;
  const [tone, ...lines] = (status.evaluation ? trialBanner : banner)(status);
  document.body.dataset.state = tone;
  ["state", "detail", "take", "next"].forEach((id, at) => notice(id, lines[at]?.trim() ?? ""));
  drive.allow(Boolean(status.keyboard));
  $("unrecorded").hidden = !status.unrecorded_driving;
  $("slow").hidden = !armsOf(status).some(([, arm]) => arm.slow);
  play(newsOf(status));
  if (status.state === "lost") return pauseCameras();
  const trial = status.evaluation;
  showEvaluation(trial);
  if (trial) showCameras(status.devices, "this round's scene", matching && trial.phase === "scene" ? trial.ghost : null);
  else showCameras(status.devices, `${ghost} episode`, status.ghosts?.[ghost]);
  $("trial-ghost").disabled = !(trial?.phase === "scene" && trial.ghost);
  description.show(status);
  showSession();
  showDevices();
}

function archiveText({ waiting_episodes: episodes, waiting_edits: edits }) {
  const waiting = [episodes && count(episodes, "episode"), edits && count(edits, "edit")].filter(Boolean).join(" and ");
  const state = waiting ? `${waiting} waiting` : episodes == null ? "starting" : "nothing waiting";
  return `Archive: ${state}`;
}

function showSession() {
  fill("archive", [status.sync ? archiveText(status.sync) : ""]);
  const { goal, good_episodes: good = 0, takes_left: takes, free_bytes: free, episode, in_hand: take } = status;
  const trial = status.evaluation, unsent = status.sync?.error, warnings = [...(unsent ? [`Archive: ${unsent}`] : []), ...status.warnings];
  $("unsent").hidden = !unsent;
  fill("tally", [trial ? trialTally(trial) : status.state === "starting" ? "" : goal ? `${good} of ${goal} good` : `${good} good`]);
  const [value, max] = trial ? [trial.done, trial.total] : [good, goal];
  Object.assign($("progress"), { hidden: !max, max: max || 1, value });
  fill("takes", [takes != null ? `Room for ${count(takes, "episode")}` : free != null ? `${(free / 1e9).toFixed(1)} GB free` : ""]);
  $("blocked").hidden = Boolean(episode || trial) || !status.refusals.length;
  fill("refusals", status.problems, (problem) => make("li", "", sentence(problem)));
  $("cautions").hidden = !warnings.length;
  fill("warnings", warnings, (text) => make("li", "", text));
  fill("notices", [...status.notices].reverse(), (notice) => make("li", TONES[notice.kind], notice.text));
  for (const action of ["success", "failure", "mark"]) button(action).disabled = !episode || episode.saving;
  for (const action of ["start", "home"]) button(action).disabled = Boolean(episode) && !episode.saving;
  button("discard").disabled = !episode && (!take || take.discarded);
  button("undo").disabled = Boolean(episode) || !status.newest_in_trash;
  button("ghost").disabled = !status.ghosts?.last && !ghost;
  $("dataset").disabled = Boolean(episode || (trial && trial.phase !== "over"));
  if ($("dataset").disabled) $("opener").hidden = true;
}

const PARTS = { joints: (n) => count(n, "joint"), velocity: (n) => count(n, "speed"), gripper: () => "a gripper" };
const partsOf = ({ parts }) => parts.map(({ kind, units }) => PARTS[kind]?.(units.length) ?? kind).join(", ");

// A base has only some of a tool's axes. One turn alone is about z.
function axesOf({ kind, parts }) {
  if (kind === "arm") return;
  const { units } = parts.find((part) => part.kind === "velocity"), linear = units.filter((unit) => unit === "m/s").length;
  return [...["x", "y", "z"].slice(0, linear), ...["yaw", "pitch", "roll"].slice(0, units.length - linear), "slow"];
}

function showDevices() {
  const arms = armsOf(status);
  $("gate-panel").hidden = !arms.length;
  button("hand_back").hidden = !arms.some(([, arm]) => arm.taken_over);
  button("clutch").hidden = !arms.some(([, arm]) => arm.leader);
  $("drive").hidden = !status.keyboard;
  button("home").hidden = !arms.some(([, arm]) => arm.has_home);
  const [driven, body] = arms.find(([, arm]) => arm.takes_keyboard) ?? [], axes = body && axesOf(body);
  notice("driven", arms.length > 1 ? (driven ?? "") : "");
  for (const row of document.querySelectorAll("[data-axis]")) row.hidden = Boolean(axes && !axes.includes(row.dataset.axis));
  fill("gates", arms.map(([name, arm]) => [name, arm.gate ?? "down", arm.gate_reason || arm.limited_by || inControl(arm) || partsOf(arm), arm.leader?.text]), ([name, gate, reason, leader]) =>
    make("div", "", make("b", TONES[gate] ?? "bad", `${name} ${gate}`), " ", make("span", "muted", reason), make("div", "", leader ?? "")));
  const age = (s) => (s == null ? "none" : s < 1 ? `${Math.round(s * 1000)} ms` : `${s.toFixed(1)} s`);
  fill("streams", Object.entries(status.devices), ([name, device]) =>
    make("tr", device.healthy ? "" : "bad", ...[name, `${device.rate_hz.toFixed(1)} Hz`, age(device.age_s)].map((text) => make("td", "", text))));
}

// An order whose fate is unknown stays on the page until the next one.
function report({ refusal, problems = [], lost, stays = lost, heading = "Cannot start:" }, ...controls) {
  clearTimeout(refusalTimer);
  $("refusal").hidden = !refusal;
  $("refusal").replaceChildren(problems.length ? [heading, ...problems.map(sentence)].join("\n  - ") : (refusal ?? ""), ...controls);
  if (!stays) refusalTimer = setTimeout(() => ($("refusal").hidden = true), REFUSAL_MS);
  if (refusal) play("warning");
}

// Each names the take that the page showed, so a second press or a late one cannot reach another.
async function move(command, episode) {
  if (moving) return;
  moving = link.ask(command, { episode });
  report(await moving);
  moving = null;
}

function undo() {
  const { in_hand: take, newest_in_trash: older } = status;
  if (take?.discarded) return move("undo", take.id);
  const refusal = older ? `The last take is not discarded. An older one, ${older}, is in the trash. ` : "There is nothing to bring back.";
  report({ refusal }, ...(older ? [pressable("Bring that one back", () => move("undo", older))] : []));
}

// Only its own button agrees, so that holding E once more cannot.
function askAboutGrippers(arms) {
  const refusal = `The gripper of ${arms.join(" and ")} will open and close to activate. Empty it, and keep clear. `;
  report({ refusal, stays: true }, pressable("Enable, and move the gripper", () => (report({}), act("enable", { move_gripper: true }))), pressable("Cancel", () => report({})));
}

function isCutOff() {
  const refusal = !link.isUp() ? "Not sent: there is no connection." : stopping.isOwed() && "Not sent: the stop has not been confirmed yet.";
  if (refusal) report({ refusal });
  return Boolean(refusal);
}

// `shown` is the evaluation as the page had it when the key or the finger went down.
async function tell(name, shown) {
  if (!shown || isCutOff()) return;
  if (name === "go_on") drive.releaseAll();
  report({ ...(await link.ask("trial", { act: actOf(name, shown), prompt: shown.prompt })), heading: "Cannot go on:" });
}

async function act(action, fields = {}) {
  if (action === "ghost" && status.evaluation) return $("trial-ghost").setAttribute("aria-pressed", (matching = !matching));
  if (action === "ghost") return button("ghost").setAttribute("aria-pressed", Boolean((ghost = GHOSTS[ghost])));
  if (isCutOff()) return;
  if (["enable", "home"].includes(action)) drive.releaseAll();
  const episode = status.episode?.id, shown = episode ?? status.in_hand?.id;
  if (action === "undo") return undo();
  if (action === "discard") return shown ? move("discard", shown) : report({ refusal: "There is no take to discard." });
  if (["success", "failure", "mark"].includes(action) && !episode) return report({ refusal: "Nothing is being recorded." });
  if (action === "success" || action === "failure") return report(await (saving = link.ask("stop", { outcome: action, episode })));
  if (action === "start") {
    const pressedAt = performance.now();
    await Promise.all([saving, description.flush()]); // so that a quick hand is not refused
    if (!description.isSaved()) return;
    if (performance.now() - pressedAt > 3000) return report({ refusal: "Not started, since saving took a while. Start again." });
  }
  const answer = await link.ask(action, action === "mark" ? { episode } : fields);
  const grippers = (answer.problems ?? []).filter(({ code }) => code === "move_gripper").map(({ device }) => device);
  if (grippers.length) askAboutGrippers(grippers);
  else report(answer);
}

addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (event.ctrlKey || event.altKey || event.metaKey || event.shiftKey) return drive.releaseAll();
  if (isTyping(event)) return key === "enter" && !event.target.form && !event.isComposing && event.target.blur();
  if (key.length === 1 || !drive.buttonOf(key)) return;
  event.preventDefault();
  if (!event.repeat) drive.press(event.code, key); // no text has an arrow in it
});
holdKeys((key) => {
  const shown = status.evaluation;
  if (shown && Object.hasOwn(TRIAL_KEYS, key)) return { button: trialButton(TRIAL_KEYS[key]), act: () => tell(TRIAL_KEYS[key], shown) };
  if (shown && ["u", "h"].includes(key)) return;
  if (Object.hasOwn(KEYS, key)) return { button: button(KEYS[key]), act: () => act(KEYS[key]) };
  return drive.buttonOf(key) && { button: drive.buttonOf(key), act: (code) => drive.press(code, key) };
});
addEventListener("focusin", (event) => isTyping(event) && drive.releaseAll());
for (const control of document.querySelectorAll("[data-action]")) control.onclick = () => act(control.dataset.action);
for (const control of document.querySelectorAll("[data-act]")) {
  let pressed; // a finger may rest on it while the evaluation moves on
  control.onpointerdown = () => (pressed = status.evaluation);
  control.onpointerleave = () => setTimeout(() => (pressed = undefined));
  control.onclick = () => (tell(control.dataset.act, pressed ?? status.evaluation), (pressed = undefined));
}
$("trial-ghost").onclick = () => act("ghost");
