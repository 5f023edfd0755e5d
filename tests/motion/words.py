"""What input devices say to a pilot."""

from recorder.bus.messages import Input


def say(pilot, name, now_ns, reading, actions=(), *, capture_ns=None, report_ns=None, sequence=0):
    capture_ns = now_ns if capture_ns is None else capture_ns
    times = {"capture_ns": capture_ns, "arrival_ns": now_ns, "sequence": sequence}
    report_ns = capture_ns if report_ns is None else report_ns
    pilot.hear(
        name, Input(stream=name, report_ns=report_ns, reading=reading, actions=actions, **times), now_ns
    )


def push(pilot, now_ns, axes, actions=(), **times):
    say(pilot, "puck", now_ns, {"axes": list(axes)}, actions, **times)


def lead(pilot, now_ns, joint, trigger=None, actions=()):
    """With no joints, it is the leader's last word."""
    reading = {"joint": [float(angle) for angle in joint], "gripper": trigger} if len(joint) else None
    say(pilot, "leader", now_ns, reading, actions)
