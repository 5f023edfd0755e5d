// The page's line to the daemon. It reconnects by itself, and never keeps an order for later.
const SILENCE_MS = 2500, RETRY_MS = 500;

export const socketTo = (path) => new WebSocket(location.origin.replace("http", "ws") + path);

export function connect(onStatus) {
  const waiting = new Map();
  let socket, watchdog, seen = 0, count = 0;

  function open() {
    socket = socketTo("/api/live");
    watchdog = setTimeout(lose, 4 * SILENCE_MS);
    socket.onclose = lose;
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.status) {
        clearTimeout(watchdog);
        watchdog = setTimeout(lose, SILENCE_MS);
        seen = message.clock_s;
        onStatus(message.status);
      } else {
        waiting.get(message.id)?.(message);
        waiting.delete(message.id);
      }
    };
  }

  function lose() {
    clearTimeout(watchdog);
    socket.onclose = socket.onmessage = null;
    socket.close();
    for (const settle of waiting.values()) settle({ refusal: "The connection was lost before the answer came." });
    waiting.clear();
    onStatus({ state: "lost", problem: "Reconnecting. Stop motion may not reach the arm, and an episode may still be recording." });
    setTimeout(open, RETRY_MS);
  }

  function send(order) {
    if (socket.readyState !== WebSocket.OPEN) return false;
    socket.send(JSON.stringify({ ...order, seen_s: seen }));
    return true;
  }

  const ask = (command, fields) => new Promise((settle) => {
    if (send({ command, id: ++count, ...fields })) waiting.set(count, settle);
    else settle({ refusal: "Not sent: there is no connection." });
  });

  // By both routes, in case one is dead without our knowing yet.
  function stopMotion() {
    const posted = fetch("/api/stop-motion", { method: "POST", signal: AbortSignal.timeout(6000) }).then((r) => r.json());
    const confirmed = async (answer) => ((await answer).result ? {} : Promise.reject());
    return Promise.any([ask("disable"), posted].map(confirmed))
      .catch(() => ({ refusal: "The stop was NOT confirmed. Use the robot's emergency stop." }));
  }

  open();
  return { send, ask, stopMotion };
}
