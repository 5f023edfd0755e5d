// STOP MOTION, on both pages. A stop is sent again until the daemon confirms it, with an alarm meanwhile.
import { $ } from "./page.js";
import { play } from "./sounds.js";

const PATIENCE_MS = 600, AGAIN_MS = 1000, GIVE_UP_MS = 3000;
const OWED = "stop-owed"; // in the tab's storage, so that it outlasts a reload or a change of page

export function stopper(link, onPress = () => {}) {
  let presses = 0, alarmTimer, againTimer;

  function alarm() {
    $("alarm").hidden = false;
    play("fault", { always: true });
  }

  // By both routes, in case one is dead without our knowing yet.
  async function attempt(press) {
    againTimer = setTimeout(() => (alarm(), attempt(press)), AGAIN_MS);
    const posted = fetch("/api/stop-motion", { method: "POST", signal: AbortSignal.timeout(GIVE_UP_MS) }).then((r) => r.json());
    const answers = [link.ask("disable"), posted].map(async (answer) => (await answer).result ?? Promise.reject());
    if (!(await Promise.any(answers).catch(() => null)) || press !== presses) return;
    for (const timer of [alarmTimer, againTimer]) clearTimeout(timer);
    alarmTimer = undefined;
    sessionStorage.removeItem(OWED);
    $("alarm").hidden = true;
  }

  function stop() {
    onPress();
    sessionStorage.setItem(OWED, "yes");
    clearTimeout(againTimer);
    alarmTimer ??= setTimeout(alarm, link.isUp() ? PATIENCE_MS : 0);
    attempt(++presses);
  }

  $("stop-motion").onclick = stop;
  $("stop-motion").onpointerdown = stop; // a press that slides off is still a stop
  addEventListener("keydown", (event) => event.key === "Escape" && !event.repeat && stop(), true);
  if (sessionStorage.getItem(OWED)) stop();
  return { isOwed: () => Boolean(sessionStorage.getItem(OWED)) };
}
