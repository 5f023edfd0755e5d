// The table, the labels and the keys.
import { $, element, episodeUrl, notice, request } from "./review-parts.js";
import * as player from "./review-player.js";

const POLL_MS = 3000;
const TONES = { complete: "muted", recording: "action", success: "good", failure: "bad" };
const lines = new Map(); // by id: the <tr>, kept so that a poll touches only what changed
let table = { episodes: [] };
let sort = { key: "rank", sign: 1 };
let selected = null;
let opened = null; // the version of the episode in the player
let opening = false;
let saving = Promise.resolve();
let saves = 0;

const find = (id) => table.episodes.find((row) => row.id === id);
const version = (row) => row && `${row.id} ${row.steps} ${row.status}`;
const labelOf = (row) => [row.outcome, row.excluded && "excluded"].filter(Boolean).join("\n");

function cell([text, tone]) {
  const node = Object.assign(element("td", "", tone), { title: text });
  node.append(element("div", text));
  return node;
}

function drawLine(row) {
  if (!lines.has(row.id)) lines.set(row.id, Object.assign(element("tr"), { onclick: () => select(row.id) }));
  const line = lines.get(row.id), tone = TONES[row.status] ?? "bad";
  const cells = [
    [row.index, "muted"],
    row.why.length ? [row.why.join("; "), tone === "bad" ? "bad" : "warn"] : ["clean", "good"],
    [row.task, ""],
    [`${(row.steps / table.rate_hz).toFixed(1)} s`, "muted"],
    [row.status, tone],
    [labelOf(row) || "–", TONES[row.outcome] ?? "muted"],
  ];
  const drawn = JSON.stringify(cells);
  if (line.drawn !== drawn) {
    line.drawn = drawn;
    line.replaceChildren(...cells.map(cell));
    line.classList.toggle("excluded", row.excluded);
  }
  return line;
}

function drawTable() {
  const rows = table.episodes, ids = new Set(rows.map((row) => row.id));
  const value = (row) => (sort.key === "label" ? labelOf(row) : row[sort.key]);
  rows.sort((a, b) => sort.sign * ((value(a) > value(b)) - (value(a) < value(b))) || a.rank - b.rank);
  for (const [id, line] of lines) {
    if (ids.has(id)) continue;
    line.remove();
    lines.delete(id);
  }
  let next = $("rows").firstChild;
  for (const line of rows.map(drawLine)) {
    if (line === next) next = next.nextSibling;
    else $("rows").insertBefore(line, next);
  }
  const count = (test) => rows.filter(test).length;
  $("summary").textContent = `${table.name} · ${rows.length} episode${rows.length === 1 ? "" : "s"} · ` +
    `${count((row) => row.outcome === "success")} success · ${count((row) => row.outcome === "failure")} failure · ` +
    `${count((row) => row.excluded)} excluded`;
  $("main").hidden = !rows.length;
  $("empty").hidden = rows.length > 0;
  if (ids.has(selected)) drawHeading();
  else select(rows[0]?.id ?? null);
}

function drawHeading() {
  const row = find(selected);
  $("title").textContent = $("title").title = `#${row.index} ${row.task}`;
  $("why").replaceChildren(...row.why.map((text) => element("li", text)));
  for (const id of ["success", "failure", "none"]) $(id).ariaPressed = (row.outcome ?? "none") === id;
  $("exclude").ariaPressed = row.excluded;
  $("exclude").lastChild.textContent = row.excluded ? "Restore" : "Exclude";
  open();
}

// One request at a time, so that a held arrow key loads only where it stops.
async function open() {
  const row = find(selected);
  if (opening || !row || version(row) === opened) return;
  opening = true;
  const episode = await request(episodeUrl(row.id)).then((response) => response.json()).catch((error) => error);
  opening = false;
  if (row.id !== selected) return open();
  $("player").hidden = episode instanceof Error;
  if (episode instanceof Error) return notice("problem", episode.message); // the next poll tries again
  opened = version(row);
  const started = new Date(episode.started_unix_s * 1000).toLocaleString();
  $("about").textContent = $("about").title = [started, episode.operator, row.id].filter(Boolean).join(" · ");
  player.load(episode);
}

function select(id) {
  if (id === selected) return;
  lines.get(selected)?.removeAttribute("aria-current");
  selected = id;
  opened = null;
  player.unload();
  if (id === null) return;
  history.replaceState(null, "", `#${id}`);
  lines.get(id).setAttribute("aria-current", "true");
  lines.get(id).scrollIntoView({ block: "nearest" });
  drawHeading();
}

function move(by) {
  const row = table.episodes[table.episodes.indexOf(find(selected)) + by];
  if (row) select(row.id);
}

// Saves go in order, and the page shows a label only once it is on disk.
function label(change) {
  const pressed = find(selected);
  if (!pressed) return;
  saving = saving.then(async () => {
    try {
      const body = JSON.stringify(change(find(pressed.id) ?? pressed));
      const headers = { "Content-Type": "application/json" };
      const saved = await (await request(`${episodeUrl(pressed.id)}/label`, { method: "POST", headers, body })).json();
      saves++;
      Object.assign(find(pressed.id) ?? pressed, saved);
      notice("unsaved", "");
      drawTable();
    } catch (error) {
      notice("unsaved", `The label of #${pressed.index} was not saved. ${error.message}`);
    }
  });
}

async function poll() {
  try {
    const savesBefore = saves, next = await (await request("/api/review/episodes")).json();
    notice("offline", "");
    if (saves === savesBefore) { // or it may hold an older label than the page
      next.episodes.forEach((row, rank) => (row.rank = rank));
      const linked = selected === null && location.hash.slice(1);
      table = next;
      drawTable();
      if (find(linked)) select(linked);
    }
  } catch (error) {
    notice("offline", `${error.message} Trying again…`);
  }
  setTimeout(poll, POLL_MS);
}

const once = {
  s: ($("success").onclick = () => label(() => ({ outcome: "success" }))),
  f: ($("failure").onclick = () => label(() => ({ outcome: "failure" }))),
  n: ($("none").onclick = () => label(() => ({ outcome: null }))),
  x: ($("exclude").onclick = () => label((row) => ({ excluded: !row.excluded }))),
  " ": player.togglePlay,
};
const repeating = {
  arrowup: () => move(-1),
  arrowdown: () => move(1),
  arrowleft: () => player.stepBy(-1),
  arrowright: () => player.stepBy(1),
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), action = once[key] ?? repeating[key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || key in repeating) action();
});
// Or Space would also press the button that was last clicked.
addEventListener("keyup", (event) => event.key === " " && event.preventDefault());

for (const heading of document.querySelectorAll("th")) {
  heading.onclick = () => {
    const key = heading.dataset.sort;
    sort = { key, sign: key === sort.key ? -sort.sign : 1 };
    document.querySelector("th[aria-sort]").removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sort.sign > 0 ? "ascending" : "descending");
    drawTable();
    $("scroll").scrollTop = 0;
  };
}

// With no daemon, "/" only redirects here.
fetch("/", { method: "HEAD", redirect: "manual" }).then((response) => ($("record-link").hidden = !response.ok), () => {});
poll();
