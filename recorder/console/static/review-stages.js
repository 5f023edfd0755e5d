// The stages of the open episode: their names, and the marks at which they begin.
// A line is made once and then only updated, so that nothing takes a box from under a typist.
import { $, make, pressable } from "./page.js";
import { single } from "./review-pointer.js";

const MOST_STAGES = 100;
const lines = [];
let shown = null;

// Each stage as { start, name }. Names past the last mark belong to stages that the take never reached.
const listed = ({ marks, stages }) => [0, ...marks].map((start, at) => ({ start, name: stages[at] ?? "" }));
const unreached = ({ marks, stages }) => stages.slice(marks.length + 1);
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const trimmed = (names) => names.slice(0, names.findLastIndex(Boolean) + 1);

// The save says what it was based on, and is refused if the episode no longer has that.
function change(base, list, spare = unreached(base)) {
  const sorted = list.toSorted((a, b) => a.start - b.start), seen = { marks: base.marks, stages: trimmed(base.stages) };
  const next = { marks: sorted.slice(1).map(({ start }) => start), stages: trimmed([...sorted.map(({ name }) => name), ...spare]) };
  const fields = Object.entries(next).filter(([name, value]) => !same(value, seen[name]));
  if (!fields.length) return;
  if (shown?.id === base.id && same([shown.marks, trimmed(shown.stages)], [seen.marks, seen.stages])) shown = { ...shown, ...next };
  base.save(Object.fromEntries(fields), seen);
  draw();
}

const isFree = (step) => Boolean(shown?.marks && shown.save) && step > 0 && !shown.marks.includes(step);

function addMark() {
  const start = shown?.step();
  if (!isFree(start)) return;
  const spare = unreached(shown), isLast = shown.marks.every((mark) => mark < start);
  change(shown, [...listed(shown), { start, name: (isLast && spare.shift()) || "" }], spare);
}

function makeLine(stage) {
  const box = Object.assign(make("input"), { maxLength: 200, placeholder: `stage ${stage}`, ariaLabel: `Name of stage ${stage}`, autocomplete: "off" });
  const line = { box, base: null, isTyped: false }; // `base` is what the line showed, and stands still during typing
  const edited = (fields) => listed(line.base).with(stage, { ...listed(line.base)[stage], ...fields });
  line.commit = () => {
    if (!line.isTyped) return;
    line.isTyped = false;
    change(line.base, edited({ name: box.value.trim().replace(/\s+/g, " ").normalize() }));
  };
  box.oninput = () => (line.isTyped = true);
  box.onblur = () => (line.commit(), setTimeout(draw));
  line.from = pressable("", () => shown.seek(listed(line.base)[stage].start));
  line.move = pressable("Move here", single(() => isFree(shown.step()) && change(line.base, edited({ start: shown.step() }))));
  line.remove = pressable("Remove", single(() => change(line.base, listed(line.base).toSpliced(stage, 1))));
  line.item = $("stages").appendChild(make("li", "", box, line.from, ...(stage ? [line.move, line.remove] : [])));
  return line;
}

function draw() {
  const list = shown?.marks ? listed(shown).slice(0, MOST_STAGES) : [];
  $("stage-panel").hidden = !list.length;
  while (lines.length < list.length) lines.push(makeLine(lines.length));
  while (lines.length > list.length && document.activeElement !== lines.at(-1).box) lines.pop().item.remove();
  lines.slice(0, list.length).forEach((line, stage) => {
    const { start, name } = list[stage], from = list[stage + 1]?.start === start ? "no steps" : `from ${start}`;
    if (!line.isTyped) line.base = shown;
    if (!line.isTyped && line.box.value !== name) line.box.value = name;
    if (line.from.textContent !== from) line.from.textContent = from;
    line.box.disabled = !shown.save;
    line.move.hidden = line.remove.hidden = !shown.save;
  });
  drawReach();
}

// A mark at step 0 or on another mark would leave a stage with no steps.
function drawReach() {
  for (const button of [$("add-mark"), ...lines.map(({ move }) => move)]) {
    button.ariaDisabled = !isFree(shown?.step()); // not `disabled`, which would drop the focus as the episode plays
    button.title = isFree(shown?.step()) ? "" : "A stage begins at this step already.";
  }
}

// `next` is null, or { id, marks, stages, save, seek, step }. With no `save` it is read-only.
export function showStages(next) {
  if (next?.id !== shown?.id) commit();
  shown = next;
  draw();
}

const commit = () => lines.forEach((line) => line.commit());
$("add-mark").onclick = single(addMark);
addEventListener("stepchange", drawReach);
addEventListener("pagehide", commit);
