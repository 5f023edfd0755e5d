// Tunes in hertz, for an operator whose eyes are on the robot.
const TUNES = { start: [880], saved: [660, 880, 1320], warning: [440, 440], fault: [311, 220, 311, 220] };
const NOTE_S = 0.13;
const button = document.getElementById("sound");
let audio, on = true;

// Browsers stay silent until the first key or click.
for (const type of ["keydown", "pointerup"]) addEventListener(type, () => (audio ??= new AudioContext()).resume(), true);
button?.addEventListener("click", () => button.setAttribute("aria-pressed", (on = !on)));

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
