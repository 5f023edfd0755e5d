// Playback follows the clock and skips steps it cannot load in time. Cameras, values and cursor change together.
import { $, make, notice } from "./page.js";
import { episodeUrl, getJson, request } from "./review-parts.js";
import { drawPlots, moveCursor } from "./review-plots.js";

const FEWEST_STEPS = 8;
const VISIT = Date.now(); // other programs' stores all count from 0, so a cached frame may be another store's
let episode = null;
let wanted = 0;
let shown = null;
let loading = false;
let originMs = null; // while playing: when step 0 was due
let view = { window: null, array: "" }; // what the plots should show. The window is not rounded, or a slow pinch would never move it

function interpolate(x, xs, ys) {
  const at = xs.findIndex((value) => value > x);
  if (at <= 0) return ys.at(at);
  return ys[at - 1] + ((ys[at] - ys[at - 1]) * (x - xs[at - 1])) / (xs[at] - xs[at - 1]);
}

const secondsAt = (step) => interpolate(step, episode.clock.steps, episode.clock.values);
const timeOf = (step) => (episode.timed ? `${secondsAt(step).toFixed(2)} s` : `step ${Math.round(step)}`);
export const step = () => wanted;
const wholeWindow = () => view.window?.map(Math.round);
export const query = () => new URLSearchParams({ array: view.array, from: wholeWindow()?.[0] ?? "", to: wholeWindow()?.[1] ?? "" });

// The one place that knows how frames travel.
async function loadFrame({ id, dataset }, { key, depth }, step) {
  const query = new URLSearchParams({ dataset, visit: VISIT, ...(depth && { near: depth.near, far: depth.far }) });
  const response = await request(`${episodeUrl(id)}/frames/${encodeURIComponent(key)}/${step}?${query}`);
  return createImageBitmap(await response.blob());
}

function paint(step, values, frames) {
  $("cameras").querySelectorAll("canvas").forEach((canvas, at) => {
    const context = canvas.getContext("2d"), picture = frames[at].value;
    if (picture) context.drawImage(picture, 0, 0);
    else context.clearRect(0, 0, canvas.width, canvas.height); // an old frame would pass for this one
  });
  notice("problem", [values, ...frames].find((each) => each.reason)?.reason.message ?? "");
  $("position").textContent = episode.timed ? `${timeOf(step)} · step ${step}` : timeOf(step);
  $("player").classList.remove("loading");
  moveCursor(step, values.value);
  shown = step;
}

async function catchUp() {
  if (loading) return;
  loading = true;
  while (episode && shown !== wanted) {
    const from = episode, step = wanted, url = `${episodeUrl(from.id)}/values/${step}?${new URLSearchParams({ array: from.array })}`;
    const [values, ...frames] = await Promise.allSettled([getJson(url), ...from.cameras.map((camera) => loadFrame(from, camera, step))]);
    if (from === episode) paint(step, values, frames);
    for (const frame of frames) frame.value?.close();
  }
  loading = false;
}

function goTo(step) {
  const before = wanted, [from, to] = wholeWindow() ?? [0, Infinity];
  $("scrubber").value = wanted = Math.max(0, Math.min(step, episode.steps - 1));
  if (wanted !== before && (wanted < from || wanted >= to)) zoom(1);
  dispatchEvent(new Event("stepchange"));
  catchUp();
}

function pause() {
  originMs = null;
  $("play").textContent = "Play";
}

export function seek(step) {
  pause();
  if (episode) goTo(step);
}

export const stepBy = (steps) => seek(wanted + steps);

// With a `share`, the step that far along the plots stays where it is. Otherwise `middle` goes to their middle.
export function zoom(factor, { share, middle = wanted } = {}) {
  if (!episode) return;
  const [from, to] = view.window ?? [0, episode.steps], width = Math.max((to - from) * factor, FEWEST_STEPS);
  const ideal = share === undefined ? middle - (Math.round(width) >> 1) : from + share * (to - from - width);
  const start = Math.max(0, Math.min(ideal, episode.steps - width));
  view.window = width < episode.steps ? [start, start + width] : null;
  dispatchEvent(new Event("viewchange"));
}

export function togglePlay() {
  if (originMs !== null || !episode) return pause();
  if (wanted === episode.steps - 1) goTo(0);
  const origin = (originMs = performance.now() - 1000 * secondsAt(wanted));
  $("play").textContent = "Pause";
  requestAnimationFrame(function tick() {
    if (originMs !== origin) return;
    goTo(Math.floor(interpolate((performance.now() - origin) / 1000, episode.clock.values, episode.clock.steps)));
    if (wanted === episode.steps - 1) pause();
    else requestAnimationFrame(tick);
  });
}

export function unload() {
  pause();
  episode = view.window = null;
  $("position").textContent = "";
  $("player").classList.add("loading");
}

function depthScale({ near, far, scale_m }) {
  const label = (value, unit = "") => make("span", "", `${+(value * (scale_m ?? 1)).toPrecision(3)}${unit}`);
  return [make("i", "depth"), label(near), label(Math.sqrt(near * far)), label(far, scale_m ? " m" : " (no unit)")];
}

// An episode that has only grown, or whose plots show another part, keeps its place.
export function load(next) {
  if (episode?.id !== next.id) {
    wanted = 0;
    $("cameras").replaceChildren(...next.cameras.map(({ key, width, height }) =>
      make("figure", "", Object.assign(make("canvas"), { width, height }), make("figcaption", "", key), make("div", "scale"))));
    $("array").replaceChildren(new Option("action and sensors", ""), ...next.arrays.map((key) => new Option(key)));
    $("array").value = view.array = next.arrays.includes(view.array) ? view.array : "";
  }
  next.cameras.forEach(({ depth }, at) => $("cameras").children[at].lastChild.replaceChildren(...(depth ? depthScale(depth) : [])));
  episode = next;
  shown = null;
  $("scrubber").max = next.steps - 1;
  drawPlots(next, { seek, zoom, timeOf });
  goTo(wanted);
}

$("play").onclick = togglePlay;
$("back").onclick = () => stepBy(-1);
$("forward").onclick = () => stepBy(1);
$("zoom-in").onclick = () => zoom(0.5);
$("zoom-out").onclick = () => zoom(2);
$("scrubber").oninput = (event) => seek(event.target.valueAsNumber);
$("array").onchange = ({ target }) => {
  view.array = target.value;
  target.blur();
  dispatchEvent(new Event("viewchange"));
};
