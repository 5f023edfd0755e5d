"""A command in a real terminal, with somebody at its keyboard."""

import contextlib
import os
import pty
import subprocess
import sys
import threading
import time

from tests.rig import wait_for

PROSE = "empty the box, then rest it\n\nfix the sum  first\nhmm\tbut quickly "


class Terminal:
    def __init__(self, daemon, *arguments):
        self._keyboard, inside = pty.openpty()
        env = {**os.environ, **daemon.env, "TERM": "xterm", "COLUMNS": "100", "LINES": "40"}
        command = [sys.executable, "-m", "recorder", *map(str, arguments)]
        self.process = subprocess.Popen(command, env=env, stdin=inside, stdout=inside, stderr=inside)
        os.close(inside)
        self._shown, self._seen = bytearray(), 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill(), self.process.wait()
        self._reader.join(40)
        os.close(self._keyboard)

    def _read(self):
        with contextlib.suppress(OSError):
            while True:
                self._shown.extend(os.read(self._keyboard, 65536))

    @property
    def shown(self):
        return self._shown.decode(errors="replace")

    def wait(self, text):
        """Until it is shown, after whatever was last waited for."""
        self._seen = wait_for(lambda: self._shown.find(text.encode(), self._seen) + 1, lambda: self.shown)

    def paste(self, text):
        os.write(self._keyboard, text.encode())

    def type(self, text, gap_s=0.03):
        for key in text:
            self.paste(key)
            time.sleep(gap_s)

    def answer(self, question, line):
        self.wait(question)
        self.paste(f"{line}\n")

    def hold(self, key):
        """As a keyboard repeats it, after the finger has been lifted."""
        time.sleep(0.2)
        self.type(key, 0.3)
        self.type(key * 8)

    def exit_code(self):
        code = self.process.wait(90)
        self._reader.join(40)
        return code
