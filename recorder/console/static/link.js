// The page's line to the daemon. It reconnects by itself, and never keeps an order for later.
const SILENCE_MS = 2500, RETRY_MS = 500;
const UNHEARD_MS = 3000; // by then the server would refuse the order as late
const NEW_TOKEN = "The recorder has a new token. Open the address that `recorder status` prints.";

export const socketTo = (path) => new WebSocket(location.origin.replace("http", "ws") + path);

export function connect(onStatus) {
  const waiting = new Map(); // by id: when it was sent, and who waits for its answer
  let socket, watchdog, seen = 0, count = 0, up = false, problem;

  function open() {
    socket = socketTo("/api/live");
    watchdog = setTimeout(lose, 4 * SILENCE_MS);
    socket.onclose = () => (lose(), askWhy());
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (!message.status) {
        waiting.get(message.id)?.settle(message);
        return waiting.delete(message.id);
      }
      // A line can stall in one direction only.
      if ([...waiting].some(([id, { at }]) => id > message.heard && performance.now() - at > UNHEARD_MS)) return lose();
      clearTimeout(watchdog);
      watchdog = setTimeout(lose, SILENCE_MS);
      seen = message.clock_s;
      problem = undefined;
      up = message.status.state !== "lost";
      onStatus(message.status);
    };
  }

  // A socket is not told why it was turned away.
  async function askWhy() {
    const response = await fetch("/", { method: "HEAD", signal: AbortSignal.timeout(RETRY_MS) }).catch(() => null);
    if (response) problem = response.status === 401 ? NEW_TOKEN : undefined;
  }

  function lose() {
    clearTimeout(watchdog);
    socket.onclose = socket.onmessage = null;
    socket.close();
    up = false;
    const refusal = "The connection was lost before the answer came. The order will not be carried out later, so check whether it was.";
    // That is true only once the newest of them has expired.
    const orders = [...waiting.values()], aliveMs = (orders.at(-1)?.at ?? 0) + UNHEARD_MS - performance.now();
    setTimeout(() => orders.forEach(({ settle }) => settle({ refusal, lost: true })), aliveMs);
    waiting.clear();
    onStatus({ state: "lost", problem });
    setTimeout(open, RETRY_MS);
  }

  function send(order) {
    if (socket.readyState !== WebSocket.OPEN || !seen) return false;
    socket.send(JSON.stringify({ ...order, seen_s: seen }));
    return true;
  }

  const ask = (command, fields) => new Promise((settle) => {
    if (send({ command, id: ++count, ...fields })) waiting.set(count, { settle, at: performance.now() });
    else settle({ refusal: "Not sent: there is no connection.", lost: true });
  });

  open();
  return { send, ask, isUp: () => up };
}
