"""A network that can stall, held keys and fingers, for the tests in a browser."""

import contextlib
import socket
import threading
import time
from urllib.parse import urlsplit


def at(url, path):
    """Another path of the same console, with the token."""
    path, _, query = path.partition("?")
    return urlsplit(url)._replace(path=f"/{path}").geturl() + f"&{query}" * bool(query)


def _outlast_the_hold(page):
    """The page's own timers, so that a slow machine cannot make a tap of it."""
    page.evaluate("new Promise((done) => setTimeout(() => setTimeout(done, 60), 360))")


def hold(page, key):
    page.keyboard.down(key)
    _outlast_the_hold(page)
    page.keyboard.up(key)


class StallingProxy:
    """Passes bytes on as a network does. While `up` or `down` is clear, it holds them and loses none."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = urlsplit(url)._replace(netloc=f"127.0.0.1:{self._listener.getsockname()[1]}").geturl()
        self.up, self.down = threading.Event(), threading.Event()
        self.restore()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.restore()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def stall(self):
        self.up.clear(), self.down.clear()

    def restore(self):
        self.up.set(), self.down.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            back = threading.Thread(target=self._pump, args=(far, near, self.down), daemon=True)
            back.start()
            self._pump(near, far, self.up)
            back.join()

    def _pump(self, source, target, is_open):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                is_open.wait()
                target.sendall(data)
        is_open.wait()
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)


class Fingers:
    """Real touches, through the browser's own input handling."""

    def __init__(self, page):
        self._page, self._devtools, self._down = page, page.context.new_cdp_session(page), {}

    def _send(self, kind, points, **more):
        points = [{"id": finger, "x": x, "y": y} for finger, (x, y) in points.items()]
        self._devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points, **more})

    def press(self, finger, selector, **more):
        self._page.locator(selector).first.scroll_into_view_if_needed()
        box = self._page.locator(selector).first.bounding_box()
        self._down[finger] = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self._send("touchStart", self._down, **more)

    def slide(self, finger, dx, dy):
        for _ in range(10):
            x, y = self._down[finger]
            self._down[finger] = x + dx / 10, y + dy / 10
            self._send("touchMove", self._down)

    def lift(self, finger):
        self._send("touchEnd", {finger: self._down.pop(finger)})

    def tap(self, finger, selector):
        self.press(finger, selector)
        self.lift(finger)

    def double_tap(self, selector):
        """At one place, whatever the first tap has brought there. Its times are given, not measured."""
        self.press(0, selector, timestamp=(now_s := time.time()))
        place = dict(self._down)
        for kind in ("touchEnd", "touchStart", "touchEnd"):
            self._send(kind, place, timestamp=now_s)
        self._down.clear()


def hold_on_layout(page, letter, code):
    """A key that gives another alphabet's letter."""
    devtools = page.context.new_cdp_session(page)
    for kind in ("keyDown", "keyUp"):
        devtools.send("Input.dispatchKeyEvent", {"type": kind, "key": letter, "code": code})
        _outlast_the_hold(page)
