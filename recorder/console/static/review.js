// The Review page: which episode is open, its labels, and the keys. The address names the open episode.
import { holdKeys } from "./keys.js";
import { connect } from "./link.js";
import { $, isTyping, keyOf, make, notice, pressesControl } from "./page.js";
import { episodeUrl, getJson, whyUntrained } from "./review-parts.js";
import * as player from "./review-player.js";
import { saver } from "./review-saves.js";
import { showStages } from "./review-stages.js";
import * as table from "./review-table.js";
import { stopper } from "./stop.js";

const POLL_MS = 3000, CHECKING_POLL_MS = 200;
const saves = saver(saved);
let about = { episodes: [] };
let selected = null;
let opened = null; // what the player was last given, as `version` has it
let opening = false, failed = false, edits = 0;

const version = (row) => row && JSON.stringify([about.dataset, row.id, row.steps, row.status, edits, `${player.query()}`]);
const canLabel = () => Boolean(table.rowOf(selected)) && !about.read_only && !failed;
const field = (row, name) => saves.intended(row.id, name) ?? row[name];

function label(change) {
  if (!canLabel()) return;
  table.settle();
  saves.save([selected], change);
}

function saved(labels) {
  for (const [id, { outcome, excluded, task, operator, marks, stages }] of Object.entries(labels)) {
    const row = table.rowOf(id) ?? {};
    Object.assign(row, { outcome, excluded, task: task ?? row.task, operator: operator ?? row.operator });
    if (id === selected && (marks || stages)) edits++;
  }
  about.isStale = true;
  table.draw();
  drawHeading();
}

function drawHeading() {
  const row = table.rowOf(selected);
  $("summary").textContent = table.summary();
  $("missing").hidden = Boolean(row) || selected === null;
  $("missing").textContent = `There is no episode ${selected} in ${about.name}. It may have been discarded or deleted. Choose another from the list.`;
  $("opened").hidden = !row;
  if (!row) return player.unload(), (opened = null);
  const started = row.started_unix_s ? new Date(row.started_unix_s * 1000).toLocaleString() : "";
  $("title").textContent = $("title").title = `#${row.index} ${row.task}`;
  $("about").textContent = $("about").title = [row.id, started, row.operator].filter(Boolean).join(" · ");
  const untrained = whyUntrained(row) && [make("li", "untrained", `Not trained on: ${whyUntrained(row)}`)];
  $("why").replaceChildren(...(untrained || []), ...row.why.map((text) => make("li", "", text)));
  for (const id of ["success", "failure", "none"]) $(id).ariaPressed = (row.outcome ?? "none") === id;
  $("exclude").ariaPressed = row.excluded;
  $("exclude").lastChild.textContent = row.excluded ? "Restore" : "Exclude";
  for (const button of $("labels").children) button.disabled = !canLabel();
  open();
}

// One request at a time, so that a held arrow key loads only where it stops.
async function open() {
  const row = table.rowOf(selected), wanted = version(row), query = player.query();
  if (opening || !row || wanted === opened) return;
  opening = true;
  const episode = await getJson(`${episodeUrl(row.id)}?${query}`).catch((error) => error);
  opening = false;
  if (row.id !== selected) return open();
  opened = wanted;
  failed = $("player").hidden = episode instanceof Error;
  if (failed) {
    player.unload();
    showStages(null);
    notice("problem", `${row.id} cannot be shown. ${episode.message} To label or exclude it all the same, tick it in the list.`);
  } else {
    player.load({ ...episode, dataset: about.dataset, array: query.get("array"), timed: Boolean(about.rate_hz) });
    const save = about.read_only || row.status === "recording" ? null : (change) => saves.save([row.id], change);
    const [marks, stages] = [saves.intended(row.id, "marks") ?? episode.marks, saves.intended(row.id, "stages") ?? episode.stage_names];
    showStages({ id: row.id, marks, stages, save, seek: player.seek, step: player.step });
  }
  drawHeading();
}

function followAddress() {
  let id = location.hash.slice(1);
  try {
    id = decodeURIComponent(id).trim();
  } catch {} // a broken link is then shown as it is, and names no episode
  if (!id && (id = table.neighbour(null, 0) ?? null)) history.replaceState(null, "", `#${encodeURIComponent(id)}`);
  if (id !== selected) {
    document.activeElement?.closest("#episode") && document.activeElement.blur();
    [selected, opened, failed] = [id, null, false];
    player.unload();
    showStages(null);
    notice("problem", "");
    $("editor").hidden = true;
    table.point(id);
  }
  drawHeading();
}

function move(by) {
  const id = table.neighbour(selected, by);
  table.settle();
  if (!id) return;
  history.replaceState(null, "", `#${encodeURIComponent(id)}`);
  followAddress();
}

async function poll() {
  try {
    about.isStale = false;
    const next = await getJson("/api/review/episodes?quick");
    notice("offline", "");
    if (!about.isStale) { // or it may hold an older label than the page
      if (about.dataset && about.dataset !== next.dataset) history.replaceState(null, "", location.pathname + location.search), (selected = null);
      about = next;
      $("main").hidden = !next.episodes.length;
      $("empty").hidden = next.episodes.length > 0;
      $("read-only").hidden = !next.read_only;
      saves.use(next.dataset);
      table.show(next);
      if (failed) opened = null; // so that it is tried again
      followAddress();
    }
  } catch (error) {
    notice("offline", `${error.message} Trying again…`);
  }
  setTimeout(poll, about.episodes.every((row) => row.checked) ? POLL_MS : CHECKING_POLL_MS);
}

// The form keeps the episodes that it was opened for, whatever is opened or ticked meanwhile.
function edit(ids) {
  const rows = ids.map(table.rowOf), first = {};
  for (const name of ["task", "operator"]) {
    first[name] = rows.every((row) => field(row, name) === field(rows[0], name)) ? field(rows[0], name) : "";
    Object.assign($(`edit-${name}`), { value: first[name], placeholder: ids.length > 1 ? "Leave empty to keep each one's" : "" });
    first[name] = $(`edit-${name}`).value;
  }
  $("editing").textContent = ids.length > 1 ? `${ids.length} episodes` : ids[0];
  $("editor").hidden = false;
  $("editor").onsubmit = (event) => {
    event.preventDefault();
    const change = Object.fromEntries(Object.keys(first).map((name) => [name, $(`edit-${name}`).value]).filter(([name, text]) => text !== first[name]));
    if (Object.keys(change).length) saves.save(ids, change);
    $("editor").hidden = true;
    document.activeElement.blur();
  };
  table.settle();
  $("edit-task").focus();
}

const BUTTONS = { s: "success", f: "failure", n: "none", x: "exclude", e: "edit", m: "add-mark" };
$("success").onclick = () => label({ outcome: "success" });
$("failure").onclick = () => label({ outcome: "failure" });
$("none").onclick = () => label({ outcome: null });
$("exclude").onclick = () => canLabel() && label({ excluded: !field(table.rowOf(selected), "excluded") });
$("edit").onclick = () => canLabel() && edit([selected]);
// An arrow key may open another episode meanwhile, which the order was not meant for.
holdKeys((key) => {
  const button = Object.hasOwn(BUTTONS, key) && $(BUTTONS[key]), meant = selected;
  return button && { button, act: () => selected === meant && button.onclick() };
}, [" ", "+", "=", "-"]);

const once = {
  " ": player.togglePlay,
  "/": () => $("filter-search").focus(),
};
const repeating = {
  arrowup: () => move(-1),
  arrowdown: () => move(1),
  arrowleft: () => player.stepBy(-1),
  arrowright: () => player.stepBy(1),
  "+": () => player.zoom(0.5),
  "=": () => player.zoom(0.5),
  "-": () => player.zoom(2),
};

addEventListener("keydown", (event) => {
  const key = keyOf(event), action = Object.hasOwn(once, key) ? once[key] : Object.hasOwn(repeating, key) && repeating[key];
  if (isTyping(event)) return key === "enter" && !event.target.form && !event.isComposing && event.target.blur();
  if (!action || pressesControl(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || key in repeating) action();
});
addEventListener("hashchange", followAddress);
addEventListener("viewchange", open);
for (const button of document.querySelectorAll("[data-change]")) button.onclick = () => saves.save([...table.ticked], JSON.parse(button.dataset.change));
$("edit-ticked").onclick = () => edit([...table.ticked]);
$("edit-cancel").onclick = () => ($("editor").hidden = true);

// With no daemon, "/" only redirects here.
async function findDaemon() {
  const response = await fetch("/", { method: "HEAD", redirect: "manual" }).catch(() => null);
  if (!response) return setTimeout(findDaemon, POLL_MS);
  $("record-link").hidden = $("stop-motion").hidden = !response.ok;
  if (response.ok) stopper(connect(() => {}));
}

findDaemon();
poll();
