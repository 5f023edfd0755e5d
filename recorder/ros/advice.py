"""What to tell a user about a topic that is absent, silent or lossy."""

import difflib
import re
from collections.abc import Collection, Iterator

from recorder.device.driver import DeviceError, Finding
from recorder.ros.arrivals import LOST, REPEATED, UNUSABLE, Arrivals

# The DDS standard gives each domain a block of UDP ports. Linux hands out those of higher domains at random.
_FIRST_PORT, _PORTS_A_DOMAIN, _DOMAINS, _FIRST_UNICAST = 7400, 250, 102, 10
_RECENT_NS = 2_000_000_000
_RELIABLE = "Set its publisher's reliability to reliable, or use a compressed topic."
_BUFFER_BYTES = 2**24


def domains_in(udp_table: str) -> set[int]:
    """Those in use on this computer, from /proc/net/udp. A node has its domain's first port, or a pair."""
    ports = {int(port, 16) - _FIRST_PORT for port in re.findall(r"^ *\d+: \w+:(\w+)", udp_table, re.M)}
    places = {divmod(port, _PORTS_A_DOMAIN) for port in ports}
    return {
        domain
        for domain, at in places
        if 0 <= domain < _DOMAINS
        and (at == 0 or (at >= _FIRST_UNICAST and at % 2 == 0 and (domain, at + 1) in places))
    }


def absence(what: str, topics: Collection[str], domain: int, domains: Collection[int]) -> DeviceError:
    """`topics` are those that are published in our domain, and `domains` those in use on this computer."""
    text = f"nobody publishes {what} in ROS domain {domain}."
    if near := difflib.get_close_matches(what, topics, 1, 0.8):
        return DeviceError(text, fix=f"Start its node. Or is {near[0]} meant?")
    if others := " or ".join(map(str, sorted({*domains} - {domain}))):
        return DeviceError(
            f"{text} This computer has nodes in domain {others}.",
            fix=f"Start its node, or set ROS_DOMAIN_ID to {others} in the script that `python` names.",
        )
    if topics:
        return DeviceError(text, fix="Start its node, or correct the name from `ros2 topic list`.")
    return DeviceError(
        f"{text} No other topic is seen there either.",
        fix="Start its node. If it runs, give the driver that node's ROS_DOMAIN_ID and RMW_IMPLEMENTATION, "
        "and check ROS_AUTOMATIC_DISCOVERY_RANGE and the firewall.",
    )


def silence(topic: str, arrivals: Arrivals, *, is_reliable: bool) -> DeviceError:
    """Why a topic that has a publisher has given nothing."""
    if arrivals.why_unusable:
        fix = "Correct the device's keys, or its node."
        return DeviceError(f"{topic} cannot be used, as {arrivals.why_unusable}.", fix=fix)
    fix = "Check it with `ros2 topic hz`. If its node runs as another user or in a container, set "
    fix += "FASTDDS_BUILTIN_TRANSPORTS=UDPv4, since Fast DDS cannot share memory with it."
    if is_reliable:
        return DeviceError(f"{topic} has a publisher, but no message has come.", fix=fix)
    text = f"{topic} has a best-effort publisher, but no message has come. Large ones are lost that way."
    return DeviceError(text, fix=f"{_RELIABLE} {fix}")


def troubles(topic: str, arrivals: Arrivals, now_ns: int, *, is_reliable: bool) -> Iterator[Finding]:
    """Those of the last moments, so that an episode stores only its own."""
    for kind in (kind for kind, at_ns in arrivals.latest_ns.items() if now_ns - at_ns < _RECENT_NS):
        text, fix = {
            LOST: (
                f"messages on {topic} are being lost",
                "Check the network and the CPU's load, and raise its publisher's depth."
                if is_reliable
                else _RELIABLE,
            ),
            UNUSABLE: (f"a message on {topic} cannot be used, as {arrivals.why_unusable}", "Check its node."),
            REPEATED: (f"{topic} is frozen: its messages repeat one stamp", "Restart its node."),
        }[kind]
        yield Finding(f"{kind} {topic}", "warn", text, fix)


def judge_buffer(topic: str, message_bytes: int, buffer_bytes: int) -> Finding:
    """A message crosses a network as one burst of datagrams, and what does not fit is dropped."""
    text = f"a message on {topic} has {message_bytes // 1000} kB"
    text += f", and the receive buffer {buffer_bytes // 1000} kB"
    if message_bytes <= buffer_bytes:
        return Finding("buffer", "ok", text)
    size = max(_BUFFER_BYTES, 4 * message_bytes)
    fix = f"Run `sudo sysctl net.core.rmem_max={size} net.core.rmem_default={size}`, and keep both in "
    return Finding("buffer", "warn", f"{text}, so pictures may stall or be lost", fix + "/etc/sysctl.d.")
