// The Review page: which episode is open, its labels, and the keys. The address names the open episode.
import { holdKeys } from "./keys.js";
import { connect } from "./link.js";
import { $, isTyping, keyOf, make, notice, pressesControl } from "./page.js";
import { episodeUrl, getJson, whyUntrained } from "./review-parts.js";
import * as player from "./review-player.js";
import { released, single } from "./review-pointer.js";
import { saver } from "./review-saves.js";
import { showStages } from "./review-stages.js";
import * as table from "./review-table.js";
import { stopper } from "./stop.js";

const POLL_MS = 3000, CHECKING_POLL_MS = 200, UNDONE_MS = 4000;
const saves = saver(saved, undoing);
let about = { episodes: [] };
let selected = null;
let opened = null; // what the player was last given, as `version` has it
let opening = false, failed = false, edits = 0, undoneTimer, pollTimer;
let linkedTo = new URLSearchParams(location.search).get("of"); // the dataset that a report's link is meant for

const version = (row) => row && JSON.stringify([about.dataset, row.id, row.steps, row.status, row.staging, edits, `${player.query()}`]);
const canLabel = () => Boolean(table.rowOf(selected)) && !about.read_only && !failed;
const field = (row, name) => saves.intended(row.id, name) ?? row[name];

function label(change) {
  if (!canLabel()) return;
  table.settle();
  saves.save([selected], change);
}

function saved(answers, { ids, change }) {
  for (const [id, { row }] of Object.entries(answers)) Object.assign(table.rowOf(id) ?? {}, row);
  if (ids.includes(selected) && ("marks" in change || "stages" in change)) edits++;
  about.isStale = true;
  table.draw();
  drawHeading();
}

function undoing(what, ids) {
  notice("undone", `Undoing ${what}`);
  clearTimeout(undoneTimer);
  undoneTimer = setTimeout(() => notice("undone", ""), UNDONE_MS);
  table.settle();
  if (ids.length === 1) go(ids[0]);
}

function whyNoneIsOpen() {
  if (linkedTo) return `This link is to an episode of ${linkedTo}, and this console shows ${about.name}. Open that dataset, or choose an episode from the list.`;
  if (selected === null) return "No episode matches the search and the filters.";
  return `There is no episode ${selected} in ${about.name}. It may have been discarded or deleted. Choose another from the list.`;
}

function drawHeading() {
  const row = table.rowOf(selected);
  $("summary").textContent = table.summary();
  notice("missing", row ? "" : whyNoneIsOpen());
  $("opened").hidden = !row;
  if (!row) return player.unload(), (opened = null);
  const started = row.started_unix_s ? new Date(row.started_unix_s * 1000).toLocaleString() : "";
  notice("title", ($("title").title = `#${row.index} ${row.task}`));
  notice("about", ($("about").title = [row.id, started, row.operator].filter(Boolean).join(" · ")));
  const untrained = whyUntrained(row) && [make("li", "untrained", `Not trained on: ${whyUntrained(row)}`)];
  $("why").replaceChildren(...(untrained || []), ...row.why.map((text) => make("li", "", text)));
  for (const id of ["success", "failure", "none"]) $(id).ariaPressed = (row.outcome ?? "none") === id;
  $("exclude").ariaPressed = row.excluded;
  notice("exclude-word", row.excluded ? "Restore" : "Exclude");
  for (const [id, by] of [["previous", -1], ["next", 1]]) $(id).ariaDisabled = !table.neighbour(selected, by);
  for (const button of $("labels").children) button.disabled = !canLabel();
  open();
}

// One request at a time, so that a held arrow key loads only where it stops.
async function open() {
  const row = table.rowOf(selected), wanted = version(row), query = player.query(), editsBefore = edits;
  if (opening || !row || wanted === opened) return;
  opening = true;
  const episode = await getJson(`${episodeUrl(row.id)}?${query}`).catch((error) => error);
  await released();
  opening = false;
  if (row.id !== selected || edits !== editsBefore) return open(); // its stages may be older than the page's
  if (episode.passing && opened && !failed) return; // what is shown stays, and the next poll tries again
  opened = wanted;
  failed = $("player").hidden = episode instanceof Error;
  if (failed) {
    player.unload();
    showStages(null);
    notice("problem", `${row.id} cannot be shown. ${episode.message} To label or exclude it all the same, tick it in the list.`);
  } else {
    player.load({ ...episode, dataset: about.dataset, array: query.get("array"), timed: Boolean(about.rate_hz) });
    const save = about.read_only || row.status === "recording" ? null : (change, seen) => saves.save([row.id], change, seen);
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
  if (linkedTo === about.link_name) linkedTo = null;
  if (linkedTo) id = null; // another dataset may have the same ids
  else id ||= table.neighbour(null, 0) ?? null;
  writeAddress(id);
  if (id !== selected) select(id);
  drawHeading();
}

function select(id) {
  if (document.activeElement?.matches("#episode input")) document.activeElement.blur();
  [selected, opened, failed] = [id, null, false];
  player.unload();
  showStages(null);
  notice("problem", "");
  $("editor").hidden = true;
  table.point(id);
}

// Back changes only the episode, so every entry of the history is given the present filters and sort.
function writeAddress(id) {
  if (linkedTo) return;
  const address = `${location.pathname}${table.query()}${id === null ? "" : `#${encodeURIComponent(id)}`}`;
  if (address !== location.pathname + location.search + location.hash) history.replaceState(null, "", address);
}

function go(id) {
  linkedTo = null;
  writeAddress(id);
  followAddress();
}

function move(by) {
  const id = table.neighbour(selected, by);
  table.settle();
  if (id) go(id);
}

async function poll() {
  clearTimeout(pollTimer);
  pollTimer = null;
  try {
    about.isStale = false;
    const next = await getJson("/api/review/episodes?quick");
    await released();
    notice("offline", "");
    if (!about.isStale) { // or it may hold an older label than the page
      if (about.dataset && about.dataset !== next.dataset) writeAddress(null), select(null);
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
    await released();
    notice("offline", `${error.message} Trying again…`);
  }
  pollTimer = setTimeout(poll, about.episodes.every((row) => row.checked) ? POLL_MS : CHECKING_POLL_MS);
}

// The form keeps the episodes that it was opened for, whatever is opened or ticked meanwhile.
function edit(ids) {
  const rows = ids.map(table.rowOf), shared = {}; // the values that all of them have
  for (const name of ["task", "operator"]) {
    if (rows.every((row) => field(row, name) === field(rows[0], name))) shared[name] = field(rows[0], name);
    const placeholder = ids.length > 1 ? "Leave empty to keep each one's" : name === "task" ? "Leave empty to keep it" : "";
    Object.assign($(`edit-${name}`), { value: shared[name] ?? "", placeholder });
  }
  $("editing").textContent = ids.length > 1 ? `${ids.length} episodes` : ids[0];
  $("editor").hidden = false;
  $("editor").onsubmit = (event) => {
    event.preventDefault();
    const change = {}, seen = {};
    for (const name of ["task", "operator"]) {
      const { value, placeholder } = $(`edit-${name}`), isBlank = !/[^\s\p{Cf}]/u.test(value);
      if (value.trim() === shared[name] || (isBlank && placeholder)) continue;
      change[name] = value.trim();
      if (name in shared) seen[name] = shared[name];
    }
    if (Object.keys(change).length) saves.save(ids, change, seen);
    $("editor").hidden = true;
    document.activeElement.blur();
  };
  table.settle();
  $("edit-task").focus();
}

const BUTTONS = { s: "success", f: "failure", n: "none", x: "exclude", e: "edit", m: "add-mark", u: "undo" };
$("success").onclick = () => label({ outcome: "success" });
$("failure").onclick = () => label({ outcome: "failure" });
$("none").onclick = () => label({ outcome: null });
$("exclude").onclick = single(() => canLabel() && label({ excluded: !field(table.rowOf(selected), "excluded") }));
$("previous").onclick = () => move(-1);
$("next").onclick = () => move(1);
$("edit").onclick = () => canLabel() && edit([selected]);
// An arrow key may open another episode meanwhile, which the order was not meant for.
holdKeys((key) => {
  const button = Object.hasOwn(BUTTONS, key) && $(BUTTONS[key]), meant = selected;
  return button && { button, act: () => selected === meant && button.onclick() };
}, [" ", "+", "=", "-", "/"]);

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
  if (isTyping(event)) {
    if (key !== "enter" || event.target.form || event.isComposing) return;
    if (event.target.id === "filter-search" && table.isListed(event.target.value.trim())) go(event.target.value.trim());
    return event.target.blur();
  }
  if (key === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey) return event.preventDefault(), event.repeat || $("undo").onclick();
  if (!action || pressesControl(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || key in repeating) action();
});
for (const type of ["hashchange", "popstate"]) addEventListener(type, () => about.dataset && ((linkedTo = null), followAddress()));
// The keys act on the open episode, so it must be one that the list shows.
addEventListener("listchange", () => about.dataset && go(table.isListed(selected) ? selected : null));
$("rows").addEventListener("click", ({ target }) => linkedTo && !target.closest(".tick") && ((linkedTo = null), followAddress()));
addEventListener("viewchange", open);
addEventListener("focus", () => pollTimer && poll()); // back from another window, in which a label may have changed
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
