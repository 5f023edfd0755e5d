// Held keys become jogs. Whenever we cannot be sure that a key is still down, it is up.
const AXES = [["arrowleft", "arrowright"], ["arrowdown", "arrowup"], ["pagedown", "pageup"], ["o", "p"], ["k", "i"], ["l", "j"]];
const ACTIONS = { c: "gripper", z: "slow" };
const PERIOD_MS = 50;

export function driver(send) {
  const held = new Map(); // physical key or pointer: what it drives
  const buttons = document.querySelectorAll("[data-drive]");
  let allowed = false, timer;

  function jog() {
    const down = new Set(held.values());
    const axes = AXES.map(([less, more]) => down.has(more) - down.has(less));
    send({ command: "jog", axes, actions: [...down].map((key) => ACTIONS[key]).filter(Boolean) });
    for (const button of buttons) button.classList.toggle("held", down.has(button.dataset.drive));
    clearTimeout(timer);
    if (held.size) timer = setTimeout(jog, PERIOD_MS);
  }

  function press(source, key) {
    if (!allowed) return;
    if (!held.size) jog(); // after a silence, the arm obeys only once it has seen a rest
    held.set(source, key);
    jog();
  }

  function release(source) {
    if (held.delete(source)) jog();
  }

  function releaseAll() {
    if (!held.size) return;
    held.clear();
    jog();
  }

  addEventListener("keyup", (event) => release(event.code));
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, (event) => release(event.pointerId));
  for (const type of ["blur", "pagehide", "contextmenu"]) addEventListener(type, releaseAll);
  document.addEventListener("visibilitychange", releaseAll);
  for (const button of buttons) {
    button.onpointerdown = (event) => event.button === 0 && press(event.pointerId, button.dataset.drive);
    button.oncontextmenu = (event) => event.pointerType === "touch" && (event.preventDefault(), event.stopPropagation());
  }

  return {
    press,
    releaseAll,
    buttonOf: (key) => allowed && [...buttons].find((button) => button.dataset.drive === key),
    allow(now) {
      allowed = now;
      if (!now) releaseAll();
    },
  };
}
