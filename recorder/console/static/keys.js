// Keys that give orders act only when they are held, so that no text gives one when it is typed with no box focused.
import { $, isTyping, keyOf } from "./page.js";

const HOLD_MS = 400; // a typist's finger stays down for about a quarter of this
const SETTLE_MS = 50; // the last of it, in which a page that has stalled hears of a release
const QUIET_MS = 1000; // a key that comes sooner after another is part of a text, however long the finger rests
const HINT_MS = 3000;
const HARMLESS = "#stop-motion, form *, th *, #transport *, #tools *, #neighbours *"; // buttons that a tap of Space or Enter may press

// `orderOf(key)` gives nothing, or { act, button }. The `tapped` keys have a harmless use, and an order may follow them at once.
export function holdKeys(orderOf, tapped = []) {
  const typedAt = new Map(); // by physical key: when it was last typed without giving an order
  let held = null, spent, hintTimer;

  function hint() {
    $("hint").hidden = false;
    clearTimeout(hintTimer);
    hintTimer = setTimeout(() => ($("hint").hidden = true), HINT_MS);
  }

  function end() {
    clearTimeout(held?.timer);
    held?.button?.classList.remove("holding");
    held = null;
  }

  function begin({ code }, { act, button }) {
    const give = () => (end(), (spent = code), typedAt.delete(code), ($("hint").hidden = true), act(code));
    held = { code, button, timer: setTimeout(() => (held.timer = setTimeout(give, SETTLE_MS)), HOLD_MS - SETTLE_MS) };
    button?.classList.add("holding");
  }

  // Tab can take the focus to any button, so its keys are held too.
  const buttonOf = ({ key, target }) => [" ", "Enter"].includes(key) && target.closest?.("button");

  addEventListener("keydown", (event) => {
    const { code, timeStamp } = event, button = buttonOf(event), isText = event.key?.length === 1 || /^Key|Enter|Backspace/.test(code);
    if (!event.repeat && code === spent) spent = null;
    if (code === spent) return event.preventDefault(); // the order may have opened a box
    if (!event.repeat && (isText || event.key === "Escape")) end();
    if (isTyping(event) || !isText || button?.matches?.(HARMLESS)) return;
    const isChord = event.ctrlKey || event.altKey || event.metaKey || event.shiftKey;
    const order = button ? { button, act: () => button.click() } : !isChord && orderOf(keyOf(event));
    if (order) event.preventDefault();
    if (event.repeat) return;
    const isAmidText = [...typedAt].some(([other, at]) => other !== code && timeStamp - at < QUIET_MS);
    if (!tapped.includes(event.key) || isAmidText) typedAt.set(code, timeStamp);
    if (order && !isChord && !isAmidText) begin(event, order);
    else if (order) hint();
  });
  addEventListener("keyup", (event) => {
    const button = buttonOf(event);
    if (button && !button.matches(HARMLESS)) event.preventDefault();
    if (held?.code === event.code) end(), hint();
  });
  for (const type of ["blur", "focusin", "pointerdown"]) addEventListener(type, end);
}
