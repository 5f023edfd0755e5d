// Playback follows the clock and skips steps it cannot load in time. Cameras and cursor change together.
import { $, element, episodeUrl, notice, request } from "./review-parts.js";
import { drawPlots, moveCursor } from "./review-plots.js";

let episode = null;
let wanted = 0;
let shown = null;
let loading = false;
let originMs = null; // while playing: when step 0 was due

function interpolate(x, xs, ys) {
  const at = xs.findIndex((value) => value > x);
  if (at <= 0) return ys.at(at);
  return ys[at - 1] + ((ys[at] - ys[at - 1]) * (x - xs[at - 1])) / (xs[at] - xs[at - 1]);
}

const secondsAt = (step) => interpolate(step, episode.clock.steps, episode.clock.values);

// The one place that knows how frames travel.
async function loadFrame(id, camera, step) {
  const response = await request(`${episodeUrl(id)}/frames/${encodeURIComponent(camera)}/${step}`);
  return createImageBitmap(await response.blob());
}

function paint(step, frames) {
  $("cameras").querySelectorAll("canvas").forEach((canvas, at) => {
    const context = canvas.getContext("2d"), picture = frames[at].value;
    if (picture) context.drawImage(picture, 0, 0);
    else context.clearRect(0, 0, canvas.width, canvas.height); // an old frame would pass for this one
  });
  notice("problem", frames.find((frame) => frame.reason)?.reason.message ?? "");
  $("position").textContent = `${secondsAt(step).toFixed(2)} s · step ${step}`;
  $("player").classList.remove("loading");
  moveCursor(step);
  shown = step;
}

async function catchUp() {
  if (loading) return;
  loading = true;
  while (episode && shown !== wanted) {
    const from = episode, step = wanted;
    const frames = await Promise.allSettled(from.cameras.map(({ key }) => loadFrame(from.id, key, step)));
    if (from === episode) paint(step, frames);
    for (const frame of frames) frame.value?.close();
  }
  loading = false;
}

function goTo(step) {
  $("scrubber").value = wanted = Math.max(0, Math.min(step, episode.steps - 1));
  catchUp();
}

function pause() {
  originMs = null;
  $("play").textContent = "Play";
}

function seek(step) {
  pause();
  if (episode) goTo(step);
}

export const stepBy = (steps) => seek(wanted + steps);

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
  episode = null;
  $("player").classList.add("loading");
}

// An episode that has only grown keeps its place.
export function load(next) {
  if (episode?.id !== next.id) {
    wanted = 0;
    $("position").textContent = "";
    $("cameras").replaceChildren(...next.cameras.map(({ key, width, height }) => {
      const figure = element("figure");
      figure.append(Object.assign(element("canvas"), { width, height }), element("figcaption", key));
      return figure;
    }));
  }
  episode = next;
  shown = null;
  $("scrubber").max = next.steps - 1;
  drawPlots(next, seek);
  goTo(wanted);
}

$("play").onclick = togglePlay;
$("scrubber").oninput = (event) => seek(event.target.valueAsNumber);
