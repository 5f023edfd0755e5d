// Live pictures. A tile asks for its next frame only once it has drawn the last, and not while hidden.
import { socketTo } from "./link.js";
import { $, make } from "./page.js";

const STALE_MS = 1500;
const grid = $("cameras");
const tiles = new Map();

function addTile(name) {
  const [figure, canvas, ghost, caption] = ["figure", "canvas", "img", "figcaption"].map((tag) => make(tag));
  const tile = { figure, canvas, ghost, caption, drawnAt: -Infinity, retryAt: 0 };
  ghost.alt = "";
  ghost.hidden = true;
  ghost.onload = () => (ghost.hidden = !tile.ghostUrl);
  figure.append(canvas, ghost, caption);
  figure.title = "Click to show first";
  figure.onclick = () => grid.prepend(figure);
  grid.append(figure);
  tiles.set(name, tile);
  return tile;
}

function watch(name, tile) {
  const socket = (tile.socket = socketTo(`/api/camera?name=${encodeURIComponent(name)}`));
  const next = () => requestAnimationFrame(() => socket.readyState === WebSocket.OPEN && socket.send(""));
  tile.retryAt = performance.now() + 1000;
  socket.onopen = next;
  socket.onmessage = async ({ data }) => {
    const picture = data.size && (await createImageBitmap(data).catch(() => null));
    if (picture) {
      Object.assign(tile.canvas, { width: picture.width, height: picture.height });
      tile.canvas.getContext("bitmaprenderer").transferFromImageBitmap(picture);
      tile.drawnAt = performance.now();
    }
    next();
  };
}

export function pauseCameras() {
  for (const tile of tiles.values()) tile.socket?.close();
}

// `episode` is the id of the ghost, if there is one, and `ghost` says in words which that is.
export function showCameras(devices, ghost, episode) {
  const names = Object.keys(devices).filter((name) => devices[name].kind === "camera");
  for (const [name, tile] of tiles) {
    if (names.includes(name)) continue;
    tile.socket?.close();
    tile.figure.remove();
    tiles.delete(name);
  }
  grid.dataset.count = names.length;
  for (const name of names) {
    const tile = tiles.get(name) ?? addTile(name), now = performance.now();
    if (!(tile.socket?.readyState <= WebSocket.OPEN) && now >= tile.retryAt) watch(name, tile);
    const url = episode && `/api/ghost?${new URLSearchParams({ camera: name, episode })}`;
    if (url !== tile.ghostUrl) {
      tile.ghostUrl = url;
      tile.ghost.hidden = true;
      if (url) tile.ghost.src = url;
    }
    const stale = now - tile.drawnAt > STALE_MS;
    tile.figure.classList.toggle("stale", stale || !devices[name].healthy);
    const note = devices[name].problem ?? `${name}${stale ? " · no picture" : ""}`;
    tile.caption.textContent = tile.ghost.hidden ? note : `${note} · ghost: ${ghost}`;
  }
}
