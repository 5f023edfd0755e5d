import gc
import os
import signal
import sys
import tempfile

import pytest

from tests import warm

warm.is_wanted = True
gc.disable()  # until the tests have been collected, which makes many objects and little garbage

# A shell starts a background job with Ctrl-C ignored, and the programs that we interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Some emulators are threads of this process. At the usual 5 ms, a busy test would make their replies late.
sys.setswitchinterval(0.0005)

# Without this, an assertion that fails in a helper shows none of its values.
pytest.register_assert_rewrite(
    *(f"tests.{name}" for name in ("archive", "daemon", "drivers", "motion", "policy", "rig", "store"))
)

# The recorder remembers each dataset and archive for its user, and a test's are none of that user's business.
_STATE = tempfile.TemporaryDirectory(prefix="recorder-state-")
os.environ["XDG_STATE_HOME"] = _STATE.name

_LOG_TAIL = 4000  # characters


def pytest_collection_finish():
    """Scanning everything that the tests import would pause those emulators for a large part of a second."""
    gc.freeze()
    gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of a daemon's log with a failure, since the folder that holds it may be out of reach."""
    report = yield
    if report.failed and (folder := getattr(item, "funcargs", {}).get("tmp_path")):
        for log in (*folder.glob("daemon.log"), *folder.glob("*/daemon.log")):
            report.sections.append((str(log), log.read_text(errors="replace")[-_LOG_TAIL:]))
    return report
