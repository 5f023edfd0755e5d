// Heat maps of the arrays that have too many numbers to plot, at the present step.
import { make } from "./page.js";
import { number } from "./review-parts.js";

const RAMP = [[23, 37, 84], [98, 174, 255], [255, 224, 130]]; // as .ramp in the stylesheet

function colour(share) {
  const place = Math.max(0, Math.min(share || 0, 1)) * (RAMP.length - 1), at = Math.min(Math.floor(place), RAMP.length - 2);
  return [...RAMP[at].map((low, channel) => low + (RAMP[at + 1][channel] - low) * (place - at)), 255];
}

const indexIn = (shape, flat) => shape.map((size, axis) => Math.floor(flat / shape.slice(axis + 1).reduce((a, b) => a * b, 1)) % size);

// Returns the figure, with a `show(values)` that takes numbers nested as `cells` is.
export function gridFigure({ name, units, whole, shape, cells, low, high }) {
  const [height, width] = [cells[0].length, cells[0][0].length], output = make("output", "state");
  let values, picked = [0, 0, 0];
  function read([panel, row, column] = picked) {
    if (cells[panel][row][column] < 0) return;
    picked = [panel, row, column];
    output.textContent = values ? `[${indexIn(shape, cells[panel][row][column]).join(", ")}] ${number(values[panel][row][column], whole)}` : "";
  }
  const canvases = cells.map((_, panel) => {
    const canvas = Object.assign(make("canvas"), { width, height });
    const cell = (offset, length, n) => Math.max(0, Math.min(Math.floor((offset / length) * n), n - 1));
    canvas.onpointerdown = canvas.onpointermove = ({ offsetX, offsetY }) => read([panel, cell(offsetY, canvas.clientHeight, height), cell(offsetX, canvas.clientWidth, width)]);
    return canvas;
  });
  function show(next) {
    values = next;
    canvases.forEach((canvas, panel) => {
      const image = new ImageData(width, height), places = cells[panel].flat();
      values?.[panel].flat().forEach((value, at) => value !== null && places[at] >= 0 && image.data.set(colour((value - low) / (high - low)), 4 * at));
      canvas.getContext("2d").putImageData(image, 0, 0);
    });
    read();
  }
  const isPart = cells.flat(2).length < shape.reduce((a, b) => a * b, 1), about = `${shape.join("×")}${isPart ? ", thinned" : ""} ${units}`;
  return Object.assign(make("figure", "panel",
    make("figcaption", "", Object.assign(make("b", "", name, make("span", "muted", ` ${about}`)), { title: `${name} ${about}` }), output),
    make("div", "maps", ...canvases),
    make("div", "scale muted", make("span", "", number(low, whole)), make("i", "ramp"), make("span", "", number(high, whole)))), { show });
}
