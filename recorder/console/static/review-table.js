// The list of episodes. Only the rows in sight are in the page, and a label never moves or hides a row.
import { $, count, make } from "./page.js";
import { whyUntrained } from "./review-parts.js";

const ROW_PX = 46, SPARE_ROWS = 10, HEAD_LETTERS = 14;
const TONES = { complete: "muted", recording: "action", success: "good", failure: "bad" };
const FILTERS = {
  search: (row, text) => text.toLowerCase().split(/\s+/).every((word) => (/^#\d+$/.test(word) ? row.searched.split(/\s/).includes(word) || `#${row.index}` === word : row.searched.includes(word))),
  task: (row, task) => `=${row.task}` === task,
  operator: (row, operator) => `=${row.operator}` === operator,
  outcome: (row, word) => ({ excluded: row.excluded, trained: !whyUntrained(row), untrained: whyUntrained(row) })[word] ?? (row.outcome ?? "none") === word,
  finding: (row, kind) => (kind === "=any" ? row.why.length : kind === "=none" ? row.checked && !row.why.length : row.kinds.includes(kind.slice(1))),
};
const given = new URLSearchParams(location.search), headings = [...document.querySelectorAll("th[data-sort]")];
const wanted = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, given.get(name) ?? ""]));
const lines = new Map(); // by id: the <tr>, which is updated in place so that a poll takes neither a click nor the focus
const labelOf = (row) => [row.outcome, row.excluded && "excluded"].filter(Boolean).join("\n");
const matches = (row) => Object.entries(wanted).every(([name, value]) => !value || FILTERS[name](row, value));
let rows = new Map(), tails = new Map(), order = [], about = {}, sort, current = null, lastTicked, settled = false;

export const ticked = new Set();
export const rowOf = (id) => rows.get(id);
export const neighbour = (id, by) => order[order.includes(id) ? order.indexOf(id) + by : 0];
export const isListed = (id) => order.includes(id);
export const settle = () => (settled = true); // once the user is at work, findings that arrive reorder nothing

// For each task, its words from the one at which it parts from the task most like it, if that is far in.
function partings(tasks) {
  const sorted = [...new Set(tasks)].sort(), words = sorted.map((task) => task.split(/(?<=\s)|(?<=[^\x00-\u052f])/u));
  const shared = (mine, other = []) => [...mine.slice(0, -1), null].findIndex((word, at) => word !== other[at]);
  return new Map(sorted.map((task, at) => {
    const same = words[at].slice(0, Math.max(shared(words[at], words[at - 1]), shared(words[at], words[at + 1]))).join("");
    return [task, same.length > HEAD_LETTERS ? task.slice(same.length) : ""];
  }));
}

function taskCell(task) {
  const tail = tails.get(task) ?? "", head = task.slice(0, task.length - tail.length);
  const parts = task ? [make("span", "", head), make("span", "tail", tail)] : [make("span", "warn", "no task")];
  return Object.assign(make("td", "task", make("div", "", ...parts)), { title: task });
}

function makeLine(id) {
  const tick = Object.assign(make("input"), { type: "checkbox", ariaLabel: `Select ${id}` });
  const link = Object.assign(make("a", "", id), { href: `#${encodeURIComponent(id)}`, title: id }), facts = make("div", "muted");
  const line = make("tr", "", make("td", "tick", tick), make("td", "id", link, facts), make("td"), make("td"), make("td"));
  return Object.assign(line, { tick, facts, onclick: (event) => clicked(id, event) });
}

function drawLine(id) {
  const row = rows.get(id), state = JSON.stringify([{ ...row, rank: 0 }, tails.get(row.task)]);
  if (!lines.has(id)) lines.set(id, makeLine(id));
  const line = lines.get(id);
  line.ariaCurrent = id === current ? "true" : null;
  Object.assign(line.tick, { checked: ticked.has(id), disabled: about.read_only });
  if (line.drawn === state) return line;
  const cell = (text, tone) => Object.assign(make("td", tone, make("div", "", text)), { title: text });
  const length = about.rate_hz ? `${(row.steps / about.rate_hz).toFixed(1)} s` : count(row.steps, "step");
  const tone = TONES[row.status] ?? "bad", wasted = row.outcome === "success" && row.status !== "complete";
  line.drawn = state;
  line.classList.toggle("excluded", row.excluded);
  line.facts.textContent = [`#${row.index}`, length, row.operator].filter(Boolean).join(" · ");
  [
    taskCell(row.task),
    row.why.length ? cell(row.why.join("; "), tone === "bad" ? "bad" : "warn") : row.checked ? cell("clean", "good") : cell("…", "muted"),
    wasted ? cell("success, not trained on", "warn") : cell(labelOf(row) || (row.status === "complete" ? "–" : row.status), TONES[row.outcome] ?? tone),
  ].forEach((next, at) => line.cells[2 + at].replaceWith(next));
  return line;
}

function clicked(id, event) {
  settle();
  if (!event.target.closest(".tick")) return event.target.closest("a") || (location.hash = encodeURIComponent(id));
  if (about.read_only) return;
  const ends = [order.indexOf(id), order.indexOf(event.shiftKey && order.includes(lastTicked) ? lastTicked : id)];
  const act = ticked.has(id) ? "delete" : "add";
  for (const each of order.slice(Math.min(...ends), Math.max(...ends) + 1)) ticked[act](each);
  lastTicked = id;
  draw();
}

export function draw() {
  const first = Math.max(0, Math.min(Math.floor($("scroll").scrollTop / ROW_PX), order.length) - SPARE_ROWS);
  const ids = order.slice(first, first + Math.ceil(innerHeight / ROW_PX) + 2 * SPARE_ROWS);
  for (const [id, line] of lines) if (!ids.includes(id)) line.remove(), lines.delete(id);
  let next = $("rows").firstChild;
  for (const line of ids.map(drawLine)) {
    if (line === next) next = next.nextSibling;
    else $("rows").insertBefore(line, next);
  }
  $("above").style.height = `${first * ROW_PX}px`;
  $("below").style.height = `${(order.length - first - ids.length) * ROW_PX}px`;
  $("tick-all").checked = order.length > 0 && ticked.size === order.length;
  $("selection").hidden = !ticked.size;
  $("ticked").textContent = `${ticked.size} selected`;
  const checked = [...rows.values()].filter((row) => row.checked).length;
  $("shown").textContent = `${order.length} of ${rows.size} shown${checked < rows.size ? ` · ${checked} checked so far` : ""}`;
}

function arrange() {
  const value = (row) => (sort.key === "label" ? labelOf(row) : row[sort.key]);
  const before = (a, b) => sort.sign * ((value(a) > value(b)) - (value(a) < value(b))) || a.rank - b.rank;
  order = [...rows.values()].filter(matches).sort(before).map((row) => row.id);
}

// A link or the history can open an episode that the filters would hide. The keys act on it, so it is listed.
const listCurrent = () => rows.has(current) && !order.includes(current) && order.push(current);

export function query() {
  const sorted = sort.key === "rank" && sort.sign > 0 ? "" : `${sort.sign < 0 ? "-" : ""}${sort.key}`;
  const text = new URLSearchParams(Object.entries({ ...wanted, sort: sorted }).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

function offer(name, values) {
  const select = $(`filter-${name}`), fixed = [...select.options].filter((option) => option.dataset.fixed !== undefined);
  const all = [...new Set([...values.map((value) => `=${value}`), wanted[name]])].filter((value) => value && !fixed.some((option) => option.value === value)).sort();
  if (document.activeElement === select && select.drawn) return; // its menu may be open
  if (select.drawn === (select.drawn = JSON.stringify(all))) return;
  select.replaceChildren(...fixed, ...all.map((value) => new Option(value.slice(1) || `no ${name}`, value)));
  select.value = wanted[name];
}

// Nothing stays selected once it is out of the list, or a label could reach what the user cannot see.
function untickHidden() {
  const listed = new Set(order);
  for (const id of ticked) if (!listed.has(id)) ticked.delete(id);
}

export function show(table) {
  const before = about.dataset === table.dataset ? rows : new Map();
  if (!before.size) (settled = false), ticked.clear();
  about = table;
  rows = new Map(table.episodes.map((row, rank) => [row.id, { ...row, rank, searched: [row.id, row.task, row.operator, labelOf(row), row.status, ...row.why].join("\n").toLowerCase() }]));
  tails = partings(table.episodes.map((row) => row.task));
  if (settled) {
    const listed = new Set(order), joins = (row) => !listed.has(row.id) && !before.get(row.id)?.checked && matches(row);
    order = [...[...rows.values()].filter(joins).map((row) => row.id), ...order.filter((id) => rows.has(id))];
  } else arrange();
  listCurrent();
  untickHidden();
  for (const name of ["task", "operator"]) offer(name, table.episodes.map((row) => row[name]));
  offer("finding", table.episodes.flatMap((row) => row.kinds));
  draw();
}

// As in the report, each episode counts once, and a policy's trials count apart.
export function summary() {
  const all = [...rows.values()], own = all.filter((row) => !row.trial), kept = own.filter((row) => !row.excluded);
  const total = (outcome, isComplete) => kept.filter((row) => row.outcome === outcome && (row.status === "complete") === isComplete).length;
  const wasted = total("success", false);
  return [
    about.name,
    count(rows.size, "episode"),
    `${all.filter((row) => !whyUntrained(row)).length} to train on`,
    `${total("success", true)} success${wasted ? ` (and ${wasted} cut short)` : ""}`,
    `${total("failure", true)} failure`,
    `${own.length - kept.length} excluded`,
    ...(own.length < all.length ? [`${all.length - own.length} driven by a policy`] : []),
  ].join(" · ");
}

export function point(id) {
  current = id;
  listCurrent();
  const top = order.indexOf(id) * ROW_PX, scroll = $("scroll"), room = scroll.clientHeight - 2 * ROW_PX;
  if (top >= 0) scroll.scrollTop = Math.min(Math.max(scroll.scrollTop, top - room), top);
  draw();
}

function rearrange() {
  arrange();
  untickHidden();
  $("scroll").scrollTop = 0;
  draw();
  dispatchEvent(new Event("listchange"));
}

function sortBy(key, sign) {
  sort = headings.some((heading) => heading.dataset.sort === key) ? { key, sign } : { key: "rank", sign: 1 };
  for (const heading of headings) heading.ariaSort = heading.dataset.sort !== sort.key ? null : sort.sign > 0 ? "ascending" : "descending";
}

for (const name of Object.keys(FILTERS)) {
  const control = $(`filter-${name}`);
  control.value = wanted[name];
  control.oninput = () => {
    wanted[name] = control.value;
    if (name !== "search") control.blur(); // so that the keys work at once
    rearrange();
  };
}
sortBy(given.get("sort")?.replace(/^-/, ""), given.get("sort")?.startsWith("-") ? -1 : 1);
for (const heading of headings) {
  const key = heading.dataset.sort;
  heading.onclick = () => (sortBy(key, key === sort.key ? -sort.sign : 1), rearrange());
}
$("rows").addEventListener("focusin", settle); // a row that moves loses the focus
$("tick-all").onchange = ({ target }) => {
  settle();
  for (const id of about.read_only ? [] : order) ticked[target.checked ? "add" : "delete"](id);
  draw();
};
$("scroll").onscroll = draw;
