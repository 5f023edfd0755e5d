// Tunes in hertz, for an operator whose eyes are on the robot.
const TUNES = { start: [880], saved: [660, 880, 1320], warning: [440, 440], fault: [311, 220, 311, 220] };
const NOTE_S = 0.13;
const button = document.getElementById("sound");
let audio, on = true;

// Browsers stay silent until the first key or click.
for (const type of ["keydown", "pointerup"]) addEventListener(type, () => (audio ??= new AudioContext()).resume(), true);
button?.addEventListener("click", () => button.setAttribute("aria-pressed", (on = !on)));

let heard, wasUp = false;

// The kind of the most pressing news in this status that the last one lacked, if there is any.
export function newsOf(status) {
  const hasFallen = wasUp && status.state === "lost";
  wasUp = status.state !== "lost";
  if (!wasUp) return hasFallen ? "fault" : undefined;
  const fresh = heard ? status.notices.filter((notice) => heard.pid !== status.pid || notice.number > heard.number) : [];
  const kinds = fresh.map((notice) => notice.kind).filter((kind) => kind !== "info");
  heard = { pid: status.pid, number: status.notices.at(-1)?.number ?? 0 };
  return kinds.includes("fault") ? "fault" : kinds.at(-1);
}

export function play(kind, { always = false } = {}) {
  if (!(on || always) || !audio) return;
  TUNES[kind]?.forEach((frequency, index) => {
    const at = audio.currentTime + index * NOTE_S;
    const tone = new OscillatorNode(audio, { frequency, type: kind === "fault" ? "square" : "sine" });
    const volume = new GainNode(audio);
    volume.gain.setValueAtTime(0.25, at);
    volume.gain.exponentialRampToValueAtTime(0.01, at + NOTE_S);
    tone.connect(volume).connect(audio.destination);
    tone.start(at);
    tone.stop(at + NOTE_S);
  });
}
