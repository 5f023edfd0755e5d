// Plots and flag lanes. In each drawing x is the step, and y runs from 0 to 100.
import { $, element } from "./review-parts.js";

const SMALLEST_RANGE = 0.002; // so that sensor noise does not look like motion
const upright = (step) => `M${step} 0V100`;
const bands = (spans) => spans.map(([from, to]) => `M${from - 0.5} 0H${to - 0.5}V100H${from - 0.5}z`).join("");

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function drawing(steps, seek, paths) {
  const node = svg("svg", { viewBox: `-0.5 0 ${steps} 100`, preserveAspectRatio: "none" });
  node.append(...[...paths, ["cursor", ""]].map(([name, d]) => svg("path", { class: name, d })));
  node.onpointerdown = node.onpointermove = (event) => {
    const box = node.getBoundingClientRect();
    if (event.buttons === 1) seek(Math.floor(((event.clientX - box.left) / box.width) * steps));
  };
  return node;
}

function figure(plot, steps, seek, marks) {
  const traces = ["action", "state"].filter((name) => plot[name]);
  const values = traces.flatMap((name) => plot[name].values);
  const low = Math.min(...values), high = Math.max(...values);
  const y = (value) => 50 - (90 * (value - (low + high) / 2)) / Math.max(high - low, SMALLEST_RANGE);
  const line = (trace) => "M" + trace.steps.map((step, at) => `${step} ${y(trace.values[at]).toFixed(2)}`).join("L");
  const caption = element("figcaption"), node = element("figure", "", "panel");
  caption.append(element("b", plot.name), element("span", `${low.toFixed(3)} to ${high.toFixed(3)} ${plot.units}`, "muted"));
  node.append(caption, drawing(steps, seek, [...marks, ...traces.map((name) => [name, line(plot[name])])]));
  return node;
}

export function drawPlots({ steps, plots, flags, stages }, seek) {
  const stageMarks = ["stage", stages.map((mark) => upright(mark.step)).join("")];
  const troubles = flags.filter((lane) => lane.flag !== "repeated").flatMap((lane) => lane.spans);
  $("plots").replaceChildren(...plots.map((plot) => figure(plot, steps, seek, [["flag", bands(troubles)], stageMarks])));
  $("legend").hidden = !plots.length;
  const lane = (name, path, note) => [element("span", name), drawing(steps, seek, [path]), element("span", note)];
  $("lanes").replaceChildren(
    ...flags.flatMap(({ stream, flag, spans, steps: n }) =>
      lane(`${stream} ${flag.replace("_", " ")}`, [`flag ${flag}`, bands(spans)], `${n} step${n === 1 ? "" : "s"}`)),
    ...(stages.length ? lane("stage marks", stageMarks, `to stage ${stages.at(-1).stage}`) : []),
  );
}

export function moveCursor(step) {
  for (const cursor of $("player").querySelectorAll(".cursor")) cursor.setAttribute("d", upright(step));
}
