// What the headset shows: cards of text and the cameras' pictures. A sheet's `edition` rises when its canvas changes.
import { socketTo } from "./link.js";

const TONES = { recording: "#ff6369", ready: "#3fd68f", waiting: "#ffc24b", busy: "#62aeff", fault: "#ff6369", lost: "#ff6369", muted: "#93a1b3" };
const ALARMS = ["fault", "lost"];
const MARGIN = 20, TITLE = 54, TEXT = 30, LEADING = 1.3;
const PICTURE_WIDTH = 480, PICTURE_MS = 66, STALE_MS = 1500, RETRY_MS = 1000;
const font = (size, weight = 400) => `${weight} ${size}px system-ui, sans-serif`;

function wrapped(pen, text, width) {
  const rows = [];
  for (const word of text.split(/\s+/)) {
    if (rows.length && pen.measureText(`${rows.at(-1)} ${word}`).width <= width) rows.push(`${rows.pop()} ${word}`);
    else rows.push(word);
  }
  return rows;
}

export class Card {
  canvas = document.createElement("canvas");
  edition = 0;

  constructor(width, mostRows = Infinity) {
    Object.assign(this, { width, mostRows });
  }

  // It is only as tall as its text, to hide little of the room.
  write(tone, title, lines) {
    if (this.written === (this.written = JSON.stringify([tone, title, lines]))) return this;
    const pen = this.canvas.getContext("2d"), room = this.width - 2 * MARGIN, isAlarm = ALARMS.includes(tone);
    pen.font = font(TEXT);
    const rows = lines.flatMap((line) => wrapped(pen, line, room));
    if (rows.length > this.mostRows) rows.splice(this.mostRows - 3, rows.length - this.mostRows + 1, "…"); // the last say what to do
    Object.assign(this.canvas, { width: this.width, height: 2 * MARGIN + (TITLE + rows.length * TEXT) * LEADING });
    pen.fillStyle = isAlarm ? "#8f0d16ee" : "#0d1117dd";
    pen.roundRect(0, 0, this.width, this.canvas.height, MARGIN);
    pen.fill();
    Object.assign(pen, { font: font(TITLE, 700), fillStyle: isAlarm ? "#fff" : TONES[tone] });
    pen.fillText(title, MARGIN, MARGIN + TITLE, room);
    Object.assign(pen, { font: font(TEXT), fillStyle: "#e9eef5" });
    rows.forEach((row, at) => pen.fillText(row, MARGIN, MARGIN + (TITLE + at * TEXT) * LEADING + TEXT, room));
    this.edition++;
    return this;
  }
}

export function arrow() {
  const canvas = Object.assign(document.createElement("canvas"), { width: 64, height: 512 }), pen = canvas.getContext("2d");
  pen.fillStyle = TONES.busy;
  pen.fill(new Path2D("M32 0 L64 80 H38 V512 H26 V80 H0 Z"));
  return { canvas, edition: 0 };
}

// It asks for a frame only while it is drawn, and only once it has the last, since poses share its network.
export class Picture {
  canvas = document.createElement("canvas");
  edition = 0;
  #socket;
  #isAsking = false;
  #askedMs = -Infinity;
  #shownMs = -Infinity;

  constructor(name) {
    this.name = name;
  }

  refresh() {
    const nowMs = performance.now();
    // An old picture would pass for the present, so it goes.
    if (this.#shownMs !== null && nowMs - this.#shownMs > STALE_MS) this.#paint(null);
    if (!(this.#socket?.readyState <= WebSocket.OPEN)) {
      if (nowMs - this.#askedMs > RETRY_MS) this.#open(nowMs);
    } else if (this.#socket.readyState === WebSocket.OPEN && !this.#isAsking && nowMs - this.#askedMs > PICTURE_MS) {
      [this.#isAsking, this.#askedMs] = [true, nowMs];
      this.#socket.send("");
    }
    return this;
  }

  close() {
    this.#socket?.close();
  }

  #open(nowMs) {
    [this.#isAsking, this.#askedMs] = [false, nowMs];
    this.#socket = socketTo(`/api/camera?name=${encodeURIComponent(this.name)}`);
    this.#socket.onmessage = async ({ data }) => {
      const picture = data.size && (await createImageBitmap(data, { resizeWidth: PICTURE_WIDTH }).catch(() => null));
      if (picture && performance.now() - this.#askedMs < STALE_MS) this.#paint(picture);
      if (picture) picture.close();
      this.#isAsking = false;
    };
  }

  #paint(picture) {
    const pen = this.canvas.getContext("2d");
    Object.assign(this.canvas, { width: PICTURE_WIDTH, height: picture?.height ?? this.canvas.height });
    if (picture) pen.drawImage(picture, 0, 0);
    pen.fillStyle = "#0d1117cc";
    pen.fillRect(0, 0, PICTURE_WIDTH, picture ? TEXT * LEADING : this.canvas.height);
    Object.assign(pen, { font: font(TEXT), fillStyle: picture ? "#e9eef5" : TONES.fault });
    pen.fillText(picture ? this.name : `${this.name} · no picture`, MARGIN / 2, TEXT, PICTURE_WIDTH - MARGIN);
    this.#shownMs = picture && performance.now();
    this.edition++;
  }
}
