"""Blind trials through the real daemon, and their statistics."""

import re
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from recorder.curate.trials import Comparison, Score, compare, trials_in
from recorder.policy import PolicyError, evaluate
from recorder.policy.order import policy_of, remaining
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.policy.support import RIG, Server, creep, enabled, hold, lift_by_hand, trials_beside
from tests.rig import recorder, wait_for
from tests.store.samples import as_format_1
from tests.terminal import PROSE, Terminal


def score(name, successes, trials):
    return Score(name, Counter(success=successes, failure=trials - successes))


def test_the_statistics_agree_with_scipy_and_with_published_values():
    for k, n in [(0, 1), (0, 20), (14, 20), (20, 20), (81, 263)]:
        assert score("a", k, n).interval == pytest.approx(
            stats.binomtest(k, n).proportion_ci(method="wilson")
        )
    assert score("a", 81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe's example
    (tea,) = Comparison("", [score("a", 1, 4), score("b", 3, 4)]).differences  # Fisher's
    assert (tea.better.policy, tea.p) == ("b", pytest.approx(34 / 70)) and "not significant" in str(tea)
    scores = [score("a", 18, 20), score("b", 11, 20), score("c", 2, 20), score("none", 0, 0)]
    raw = [stats.fisher_exact([[k, 20 - k], [j, 20 - j]]).pvalue for k, j in [(18, 2), (11, 2), (18, 11)]]
    assert [each.p for each in Comparison("", scores).differences] == pytest.approx(
        np.multiply(raw, [3, 2, 1])
    )


def test_the_order_is_seeded_balanced_and_cannot_be_guessed():
    def order(seed):
        return "".join(map(policy_of, remaining([], ["c", "a", "b"], "", 200, seed)))

    assert order(1) == order(1) != order(2) and order(None) != order(None)
    rounds = Counter(re.findall("...", order(1)))
    assert len(rounds) == 6 and all(sorted(each) == ["a", "b", "c"] and n > 15 for each, n in rounds.items())


@pytest.mark.slow
def test_three_successes_with_one_assisted_and_a_collision_are_told_apart(tmp_path):
    fault = f'[[devices.robot.sim.faults]]\nkind = "force"\nwhile_file = "{tmp_path}/hit"\n'
    numbers = iter(range(4))

    def reset(_):
        trial[:] = [next(numbers)]

    def judge(seen):
        if seen["robot_eef_pose"][-1, 0] < start[0] + 0.005:
            return None
        if trial == [1]:
            lift_by_hand(daemon, 0.04)
        if trial == [3]:
            (tmp_path / "hit").touch()
            return None
        return "success"

    with enabled(tmp_path, RIG + fault) as (daemon, client), Server(creep) as server:
        start, trial = client.observe()["action"][-1], []
        result = evaluate(client, {"only": server.url}, 4, task="<b>reach", reset_fn=reset, outcome_fn=judge)
        assert daemon.status()["dataset"] == str(daemon.dataset) and not daemon.buffer().n_episodes
    assert result.table[1] == ("only", "4", "2", "1", "1", "0", "0", "0", "50% (15% to 85%)")
    trials = ReplayBuffer(folder := trials_beside(daemon))
    assert [(each.outcome, each.operator) for each in trials.episodes][2:] == [
        ("success", ""),
        ("failure", ""),
    ]
    assert recorder("report", trials.path, "--out", tmp_path / "report.html").returncode == 0
    page = (tmp_path / "report.html").read_text()
    assert (
        "<td>only<td>4<td>2<td>1<td>1<td>0<td>0<td>0<td>50% (15% to 85%)" in page and "<b>reach" not in page
    )

    # The first release recorded neither takeovers nor names, so there the steps must tell.
    new = ("policy", "metadata", "control_steps", "takeovers", "cause")
    as_format_1(folder, lambda record: {k: record[k] for k in record if k not in new})
    (old,) = compare(trials_in(ReplayBuffer(folder)))
    assert old.table[1][:7] == ("(unnamed)", "4", "2", "1", "0", "1", "0")


@pytest.mark.slow
def test_the_command_is_blind_homes_the_gripper_and_resumes_after_a_kill(tmp_path):
    def grab(request):
        return creep(request) * [1, 1, 1, 1, 1, 1, 0] + np.eye(7)[6]

    with enabled(tmp_path) as (daemon, client), Server(grab) as one, Server(grab) as other:
        start = client.observe()["action"][-1]
        servers = ["--server", f"alpha={one.url}", "--server", f"bravo={other.url}"]
        arguments = [
            "policy",
            "evaluate",
            *servers,
            "--trials",
            "2",
            "--task",
            "grab",
            "--out",
            tmp_path / "e",
        ]
        with Terminal(daemon, *arguments) as first:
            for question in ("Go on?", "Hold Enter to send", "Hold Enter to start"):
                first.answer(question, "y")
            daemon.wait_status(lambda status: status["episode"] and status["episode"]["steps"] > 30)
            shown = str(daemon.status())
            daemon.call("stop", outcome="success")  # as a pedal or the console does
            for question in ("Hold Enter to send", "Hold Enter to start"):
                first.answer(question, "y")
            daemon.wait_status(lambda status: status["episode"] and status["episode"]["steps"] > 5)
        shown += first.shown
        daemon.wait_status(lambda s: not s["episode"] and s["devices"]["robot"]["control"] != "policy")
        daemon.wait_status(lambda status: status["dataset"] == str(daemon.dataset))
        assert "ghost" in shown
        assert not re.search("alpha|bravo|ws:", shown)
        assert "another seed" in daemon.cli(*arguments, "--seed", 7, "--yes").stderr
        assert "add --yes" in daemon.cli(*arguments, input="y\n").stderr
        with Terminal(daemon, *arguments, "--seconds", 1) as terminal:
            terminal.wait("3 of 4 trials")
            terminal.answer("Go on?", "y")
            for answers in (["maybe", "f"], ["s"], ["s"]):
                terminal.wait("Hold Enter to send")
                if answers[1:]:
                    terminal.type(PROSE + "\n")
                    terminal.paste("\n" * 20 + "y\n")
                    assert "Trial 2 of" not in terminal.shown
                    wait_for(lambda: terminal.hold("\n") or "Trial 2 of" in terminal.shown, "the held key")
                else:
                    terminal.paste("y\n")
                terminal.answer("Hold Enter to start", "y")
                for answer in answers:
                    terminal.answer("Success or failure?", answer)
            terminal.answer("Hold Enter to see", "y")
            assert terminal.exit_code() == 0, terminal.shown
        during, _, result = terminal.shown.replace("\r", "").rpartition("see the result.\n")
        assert not re.search("alpha|bravo", during) and "not significant" in result
        assert daemon.cli(*arguments).stdout == result.lstrip()  # nothing is left, so it asks nothing
    buffer = ReplayBuffer(tmp_path / "e")
    notes = [each.metadata["evaluation"] for each in buffer.episodes]
    assert [note["trial"] for note in notes] == [0, 1, 1, 2, 3] and len({note["seed"] for note in notes}) == 1
    assert [each.outcome for each in buffer.episodes] == ["success", None, "failure", "success", "success"]
    assert Counter(each.policy for each in buffer.episodes if each.outcome) == {"alpha": 2, "bravo": 2}
    assert buffer.get_episode(0)["robot_gripper"].max() > 0.9
    for index in range(5):
        steps = buffer.get_episode(index)
        assert steps["robot_gripper"][0] < 0.06
        assert steps["robot_eef_pose"][0, :3] == pytest.approx(start[:3], abs=0.002)


@pytest.mark.slow
def test_a_failing_server_or_a_stopped_arm_ends_it_and_nothing_enables_the_arm(tmp_path):
    with enabled(tmp_path) as (daemon, client), Server(hold) as good:
        with pytest.raises(PolicyError, match="has the policy new in it"):
            evaluate(client, {"new": good.url, "old": good.url}, 1, out=tmp_path / "is_New-better")
        with Server(lambda _: np.zeros((4, 3))) as bad, pytest.raises(PolicyError, match="Nothing was moved"):
            evaluate(client, {"good": good.url, "bad": bad.url}, 1)
        with Server(lambda request: None if len(dying.requests) > 2 else hold(request)[:9]) as dying:
            with pytest.raises(PolicyError, match="Trial 1 is void"):
                evaluate(client, {"one": dying.url}, 1)
            assert daemon.status()["dataset"] == str(daemon.dataset)

        def stopping(request):
            if len(stopper.requests) == 3:
                daemon.call("disable")
            return hold(request)[:9]

        with Server(stopping) as stopper:
            done = daemon.cli("policy", "evaluate", "--server", f"one={stopper.url}", "--trials", 2, "--yes")
        assert done.returncode == 1 and "run `recorder enable`" in done.stderr, done.stderr
        assert daemon.device("robot")["gate"] == "disabled"
    (result,) = compare(trials_in(ReplayBuffer(trials_beside(daemon))))
    assert result.scores[0].results == {"void": 1, "latched": 1}


@pytest.mark.slow
def test_a_policy_that_sends_nan_has_failed_and_a_discarded_trial_stays_in_the_table(tmp_path):
    def diverging(request):
        return hold(request)[:9] * (np.nan if len(server.requests) > 2 else 1)

    with enabled(tmp_path) as (daemon, client), Server(diverging) as server:
        first = evaluate(client, {"one": server.url}, 1)
        assert first.scores[0].results == {"failure": 1}
        daemon.call("open", path=str(trials := trials_beside(daemon)))
        daemon.call("discard")
        server.requests.clear()
        second = evaluate(client, {"one": server.url}, 1)
    assert (
        dict(zip(*second.table, strict=True)).items()
        >= {"Trials": "1", "Failure": "1", "Discarded": "1"}.items()
    )
    assert recorder("report", trials, "--out", tmp_path / "report.html").returncode == 0
    assert "<td>one<td>1<td>0<td>0<td>0<td>1<td>0<td>1<td>0%" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_warning_that_only_one_policy_earns_is_withheld_and_a_relabelled_task_still_counts(tmp_path):
    def mislabel(_):
        for episode_id in ReplayBuffer(tmp_path / "trials").episode_ids:
            update_label(tmp_path / "trials", episode_id, task="a slip")

    with enabled(tmp_path) as (daemon, client), Server(hold) as server:
        daemon.record(steps=5, task="pick")
        assert (
            recorder(
                "export", daemon.dataset, "--format", "zarr", "--all", "--out", tmp_path / "x"
            ).returncode
            == 0
        )
        result = evaluate(
            client,
            {"a": server.url, "b": server.url},
            1,
            export={"a": tmp_path / "x"},
            task="place",
            seconds=1,
            out=tmp_path / "trials",
            reset_fn=mislabel,
        )
    assert [(each.policy, each.trials) for each in result.scores] == [("a", 1), ("b", 1)]
    for episode in ReplayBuffer(tmp_path / "trials").episodes:
        assert "not trained on" not in str(episode.warnings)
        assert ("not trained on" in str(episode.metadata.get("withheld"))) == (episode.policy == "a")
