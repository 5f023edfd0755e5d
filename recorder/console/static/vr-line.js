// The line that carries the controllers to the recorder. recorder/bus/headset.py describes its messages.
import { socketTo } from "./link.js";

const RETRY_MS = 500;
const MOST_UNSENT = 32_000; // bytes, which are about a second of frames

export function openLine({ onRefusal, onLoss }) {
  const page = crypto.randomUUID();
  let socket, retry, hands = null;

  function close() {
    clearTimeout(retry);
    if (socket) socket.onmessage = socket.onclose = null;
    socket?.close();
    hands = null;
  }

  function open() {
    close();
    socket = socketTo(`/api/xr?page=${page}`);
    socket.onclose = lose;
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      hands = message.hands;
      if (message.refusal) close(), onRefusal(message.refusal);
    };
  }

  function lose() {
    if (hands) onLoss();
    close();
    retry = setTimeout(open, RETRY_MS);
  }

  function send(message) {
    if (!hands || socket.readyState !== WebSocket.OPEN) return;
    if (socket.bufferedAmount > MOST_UNSENT) lose();
    else socket.send(JSON.stringify(message));
  }

  open();
  // `hands` gives what the rig does with each controller, or null while there is no connection.
  return { send, close, reopen: open, hands: () => hands };
}
