// The Record page: draws each status, and turns keys and buttons into orders.
import { pauseCameras, showCameras } from "./cameras.js";
import { driver } from "./drive.js";
import { connect } from "./link.js";
import { play } from "./sounds.js";

const KEYS = { " ": "start", s: "success", f: "failure", x: "discard", u: "undo", m: "mark", h: "home", e: "enable", r: "reset", b: "hand_back", t: "clutch", g: "ghost" };
const GHOSTS = { "": "last", last: "first", first: "" };
const TONES = { enabled: "good", disabled: "warn", latched: "bad", saved: "good", warning: "warn", fault: "bad", info: "muted" };
const $ = (id) => document.getElementById(id);
const button = (action) => document.querySelector(`[data-action="${action}"]`);
const link = connect(show);
const drive = driver(link.send);
const drawn = new Map(), unsaved = new Set();
let status = { state: "connecting" }, ghost = "", heard, refusalTimer, saving, describing;

// Strings become text nodes, so nothing that a user typed is ever read as HTML.
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className: className ?? "" });
  element.append(...children);
  return element;
}

function fill(id, items, draw = (text) => text) {
  const key = JSON.stringify(items);
  if (drawn.get(id) !== key) $(id).replaceChildren(...items.map(draw));
  drawn.set(id, key);
}

const clock = (s) => `${Math.floor(s / 60)}:${String(Math.floor(s % 60)).padStart(2, "0")}`;
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const BUTTON_FIXES = { latched: "press Reset, then Enable", disabled: "press Enable" }; // in place of a command
const sentence = ({ code, what, fix }) => [what, BUTTON_FIXES[code] ?? fix].filter(Boolean).join(what.endsWith(".") ? " " : "; ");
const inControl = (arm) => (arm.taken_over ? "taken over" : ["policy", "replay"].includes(arm.control) ? `a ${arm.control} has control` : "");
const arms = () => Object.entries(status.devices ?? {}).filter(([, device]) => device.kind === "arm");

function lastEpisode(last) {
  if (!last) return "Press Space to start an episode.";
  if (last.discarded) return "Last episode discarded. Press U to bring it back.";
  if (last.status !== "complete") return `Last episode ${last.status}: ${last.reason}`;
  if (!last.saved) return "The last episode was not saved.";
  return [`Last episode: ${last.outcome ?? "unlabelled"}, ${count(last.steps, "step")}`, ...last.warnings].join(" · ");
}

function headline() {
  const { state, episode, last_episode: last } = status, refusals = (status.problems ?? []).map(sentence);
  if (state === "lost") return ["lost", "Connection lost", status.problem];
  if (state === "starting") return ["busy", "Starting", "Waiting for the devices."];
  if (episode?.saving) return ["busy", "Saving", count(episode.steps, "step")];
  if (episode) return ["recording", `Recording ${clock(episode.elapsed_s)}`, `${count(episode.steps, "step")} · stage ${episode.stage}`];
  const latched = arms().find(([, arm]) => arm.gate === "latched");
  if (latched) return ["fault", "Fault", `${latched[0]}: ${latched[1].gate_reason}`];
  if (!status.ready) return ["fault", "Fault", refusals[0] ?? ""];
  if (arms().some(([, arm]) => arm.homing)) return ["busy", "Going home", lastEpisode(last)];
  if (refusals.length) return ["waiting", "Not ready", refusals[0]];
  const apart = arms().find(([, arm]) => arm.leader && arm.leader.hold !== "tracking" && arm.control === "teleop");
  if (apart) return ["waiting", apart[1].leader.hold === "released" ? "Press T to take hold" : "Meeting the leader", apart[1].leader.text];
  return ["ready", "Ready", lastEpisode(last)];
}

function sound(before) {
  if (status.state === "lost") return before.devices && play("fault");
  const fresh = heard ? status.notices.filter((notice) => heard.pid !== status.pid || notice.number > heard.number) : [];
  const kinds = fresh.map((notice) => notice.kind).filter((kind) => kind !== "info");
  heard = { pid: status.pid, number: status.notices.at(-1)?.number ?? 0 };
  if (kinds.length) play(kinds.includes("fault") ? "fault" : kinds.at(-1));
}

function show(next) {
  const before = status;
  status = next;
  const [tone, state, detail] = headline();
  document.body.dataset.state = tone;
  fill("state", [state]);
  fill("detail", [detail]);
  drive.allow(Boolean(status.keyboard));
  $("unrecorded").hidden = !status.unrecorded_driving;
  sound(before);
  if (status.state === "lost") return pauseCameras();
  showCameras(status.devices, status.n_episodes ? ghost : "", ghost === "last" ? status.n_steps : 0);
  showSession();
  showDevices();
}

function showSession() {
  const { goal, good_episodes: good = 0, takes_left: takes, free_bytes: free, episode } = status;
  fill("tally", [status.state === "starting" ? "" : goal ? `${good} of ${goal} good` : `${good} good`]);
  Object.assign($("progress"), { hidden: !goal, max: goal || 1, value: good });
  fill("takes", [takes != null ? `Room for ${count(takes, "episode")}` : free != null ? `${(free / 1e9).toFixed(1)} GB free` : ""]);
  for (const name of ["task", "operator"]) {
    if (document.activeElement !== $(name) && !unsaved.has(name)) $(name).value = status[name] ?? "";
  }
  $("blocked").hidden = Boolean(episode) || !status.refusals.length;
  fill("refusals", status.problems, (problem) => make("li", "", sentence(problem)));
  $("cautions").hidden = !status.warnings.length;
  fill("warnings", status.warnings, (text) => make("li", "", text));
  fill("notices", [...status.notices].reverse(), (notice) => make("li", TONES[notice.kind], notice.text));
  for (const action of ["success", "failure", "mark"]) button(action).disabled = !episode || episode.saving;
  for (const action of ["start", "undo", "home"]) button(action).disabled = Boolean(episode) && !episode.saving;
  button("ghost").disabled = !status.n_episodes;
}

function showDevices() {
  $("gate-panel").hidden = !arms().length;
  button("hand_back").hidden = !arms().some(([, arm]) => arm.taken_over);
  button("clutch").hidden = !arms().some(([, arm]) => arm.leader);
  $("drive").hidden = !status.keyboard;
  fill("gates", arms().map(([name, arm]) => [name, arm.gate ?? "down", arm.gate_reason || arm.limited_by || inControl(arm), arm.leader?.text]), ([name, gate, reason, leader]) =>
    make("div", "", make("b", TONES[gate] ?? "bad", `${name} ${gate}`), " ", make("span", "muted", reason ?? ""), make("div", "", leader ?? "")));
  const age = (s) => (s == null ? "none" : s < 1 ? `${Math.round(s * 1000)} ms` : `${s.toFixed(1)} s`);
  fill("streams", Object.entries(status.devices), ([name, device]) =>
    make("tr", device.healthy ? "" : "bad", ...[name, `${device.rate_hz.toFixed(1)} Hz`, age(device.age_s)].map((text) => make("td", "", text))));
}

function report({ refusal, problems = [] }) {
  clearTimeout(refusalTimer);
  $("refusal").hidden = !refusal;
  $("refusal").textContent = problems.length ? ["Cannot start:", ...problems.map(sentence)].join("\n  - ") : (refusal ?? "");
  refusalTimer = setTimeout(() => ($("refusal").hidden = true), 8000);
  if (refusal) play("warning");
}

async function act(action) {
  if (action === "ghost") return button("ghost").setAttribute("aria-pressed", Boolean((ghost = GHOSTS[ghost])));
  if (["disable", "enable", "home"].includes(action)) drive.releaseAll();
  if (action === "disable") return report(await link.stopMotion());
  if (action === "success" || action === "failure") return report(await (saving = link.ask("stop", { outcome: action })));
  if (action === "start") await Promise.all([saving, describing]); // so that a quick hand is not refused
  report(await link.ask(action));
}

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  if (key === "escape") return event.repeat || act("disable");
  if (event.ctrlKey || event.altKey || event.metaKey || event.shiftKey) return drive.releaseAll();
  if (event.target instanceof HTMLInputElement) return key === "enter" && event.target.blur();
  if (!Object.hasOwn(KEYS, key) && !drive.owns(key)) return;
  event.preventDefault();
  if (event.repeat) return;
  if (drive.owns(key)) drive.press(event.code, key);
  else act(KEYS[key]);
});
// Space must not also press the button that has the focus.
addEventListener("keyup", (event) => event.key === " " && event.preventDefault());

for (const control of document.querySelectorAll("[data-action]")) {
  control.onclick = () => {
    control.blur();
    act(control.dataset.action);
  };
}
$("stop-motion").onpointerdown = () => act("disable"); // a press that slides off is still a stop

for (const name of ["task", "operator"]) {
  $(name).onfocus = drive.releaseAll;
  $(name).onchange = async () => {
    unsaved.add(name);
    report(await (describing = link.ask("set", { [name]: $(name).value })));
    unsaved.delete(name);
  };
}
