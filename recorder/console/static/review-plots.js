// Plots and flag lanes. In each drawing x is the step, and y runs from 0 to 100.
import { $, count, make } from "./page.js";
import { gridFigure } from "./review-grids.js";
import { number } from "./review-parts.js";

const SMALLEST_RANGE = 0.002; // so that sensor noise does not look like motion
const upright = (step) => `M${step} 0V100`;
const bands = (spans) => spans.map(([from, to]) => `M${from - 0.5} 0H${to - 0.5}V100H${from - 0.5}z`).join("");
const NOTCH_PX = 100; // one notch of a wheel halves or doubles the window, and a touchpad's pinch comes in small steps

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// A finger moves the step by a tap or a sideways drag, and never by a scroll.
function drawing([from, to], { seek, zoom }, paths, isLane = false) {
  const node = svg("svg", { viewBox: `${from - 0.5} 0 ${to - from} 100`, preserveAspectRatio: "none" });
  node.append(...[...paths, ["cursor", ""]].map(([name, d]) => svg("path", { class: name, d })));
  const stepAt = ({ clientX }, box = node.getBoundingClientRect()) => from + Math.min(Math.floor(((clientX - box.left) / box.width) * (to - from)), to - from - 1);
  let down = null;
  node.onpointerdown = (event) => {
    down = { x: event.clientX, y: event.clientY, drags: event.pointerType !== "touch" };
    if (down.drags && event.button === 0) seek(stepAt(event));
  };
  node.onpointermove = (event) => {
    if (!down || event.buttons !== 1) return;
    down.drags ||= Math.abs(event.clientX - down.x) > 10 + Math.abs(event.clientY - down.y);
    if (down.drags) seek(stepAt(event));
  };
  node.onpointerup = (event) => down && !down.drags && Math.abs(event.clientY - down.y) < 10 && seek(stepAt(event));
  node.onpointercancel = () => (down = null);
  node.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    const box = node.getBoundingClientRect(), notches = Math.max(-1, Math.min(event.deltaY / (event.deltaMode ? 1 : NOTCH_PX), 1));
    zoom(2 ** notches, isLane ? { middle: stepAt(event) } : { share: (event.clientX - box.left) / box.width });
  };
  return node;
}

function figure(plot, window, controls, marks) {
  const traces = ["action", "state"].filter((name) => plot[name]);
  const values = traces.flatMap((name) => plot[name].values).filter((value) => value !== null);
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
  const range = plot.whole ? most - least || 2 : Math.max(most - least, SMALLEST_RANGE), low = (least + most - range) / 2;
  const point = ({ steps, values }, at) => `${values[at - 1] == null ? "M" : "L"}${steps[at]} ${(95 - (90 * (values[at] - low)) / range).toFixed(2)}`;
  const line = (trace) => trace.values.map((value, at) => (value === null ? "" : point(trace, at))).join("");
  const ends = (...texts) => texts.map((text) => make("span", "", text));
  const times = [window[0], (window[0] + window[1] - 1) / 2, window[1] - 1].map(controls.timeOf);
  return make("figure", "panel",
    make("figcaption", "", Object.assign(make("b", "", plot.name, make("span", "muted", ` ${plot.units}`)), { title: `${plot.name} ${plot.units}` }), ...traces.map((name) => Object.assign(make("output", name), { whole: plot.whole }))),
    make("div", "y muted", ...ends(number(low + range, plot.whole), number(low, plot.whole))),
    drawing(window, controls, [...marks, ...traces.map((name) => [name, line(plot[name])])]),
    make("div", "x muted", ...ends(...times)));
}

// `controls` is { seek, zoom, timeOf }.
export function drawPlots({ steps, window, plots, grids, flags, stages }, controls) {
  const stageMarks = ["stage", stages.map((mark) => upright(mark.step)).join("")];
  const troubles = flags.filter((lane) => lane.flag !== "repeated").flatMap((lane) => lane.spans);
  $("plots").replaceChildren(...plots.map((plot) => figure(plot, window, controls, [["flag", bands(troubles)], stageMarks])));
  $("grids").replaceChildren(...grids.map(gridFigure));
  const lane = (name, path, note) => [make("span", "", name), drawing([0, steps], controls, [path], true), make("span", "", note)];
  $("lanes").replaceChildren(
    ...flags.flatMap(({ stream, flag, spans, steps: n }) => lane(`${stream} ${flag.replace("_", " ")}`, [`flag ${flag}`, bands(spans)], count(n, "step"))),
    ...(stages.length ? lane("stage marks", stageMarks, `to stage ${stages.at(-1).stage}`) : []),
  );
}

// `values` has those of each plot's traces and of each grid at this step. Without it, none is shown.
export function moveCursor(step, { plots = [], grids = [] } = {}) {
  for (const cursor of $("player").querySelectorAll(".cursor")) cursor.setAttribute("d", upright(step));
  [...$("plots").children].forEach((plot, at) => {
    for (const output of plot.querySelectorAll("output")) output.textContent = plots[at] ? number(plots[at][output.className], output.whole) : "";
  });
  [...$("grids").children].forEach((grid, at) => grid.show(grids[at]));
}
