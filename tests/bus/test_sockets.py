import threading

import pytest
import zmq

from recorder.bus import direct
from recorder.bus.bell import Bell, ring
from recorder.bus.messages import Frame, MalformedPacket, Sample, decode, encode
from recorder.bus.runtime import socket_path
from recorder.bus.sockets import Publisher, Subscriber
from tests.rig import wait_for

BOTH = pytest.mark.parametrize("bulky", [False, True])


def sample(stream="arm", sequence=0):
    return Sample(stream=stream, capture_ns=1, arrival_ns=2, sequence=sequence, values={"joint": [0.1]})


def test_messages_survive_the_wire():
    messages = [sample(), Frame(stream="camera", capture_ns=2**62, arrival_ns=3, number=7, image=b"\0\xff")]
    assert decode(encode(messages)) == messages


def test_every_cut_packet_and_other_version_is_malformed():
    packet = encode([sample()])
    for bad in [packet[:length] for length in range(len(packet))] + [b"\2" + packet[1:]]:
        with pytest.raises(MalformedPacket):
            decode(bad)


def test_losses_and_malformed_packets_are_counted_by_stream(tmp_path):
    with zmq.Context.instance().socket(zmq.XPUB) as raw:
        raw.bind(f"ipc://{socket_path(tmp_path, 'x')}")
        subscriber, received = Subscriber(tmp_path, ["x"]), []
        wait_for(lambda: subscriber.receive() or raw.poll(0), "the subscription")
        # The last is a restarted publisher, which is no loss.
        for stream, sequence in [("a", 5), ("b", 1), ("a", 9), ("b", 2), ("a", 1)]:
            raw.send(b"\1junk")
            raw.send(encode([sample(stream, sequence)]))
        wait_for(lambda: received.extend(subscriber.receive()) or len(received) == 5)
    assert (dict(subscriber.lost), subscriber.malformed) == ({"a": 3}, 5)


@BOTH
def test_sent_equals_received_plus_lost_when_a_subscriber_stalls(tmp_path, bulky):
    folder = tmp_path / ("deep" * 40)  # past the kernel's limit on a socket's path
    folder.mkdir()
    publisher, subscriber = (
        Publisher(folder, "x", queue_packets=4, bulky=bulky),
        Subscriber(folder, ["x"], queue_packets=4),
    )
    received = []

    def exchange():
        publisher.send(sample())
        received.extend(message.sequence for message in subscriber.receive())
        return received

    wait_for(exchange)
    for _ in range(20_000):
        publisher.send(sample())
    wait_for(lambda: exchange()[-1] > 20_000 + received[0])
    assert subscriber.lost["arm"] > 0
    assert len(received) + subscriber.lost["arm"] == received[-1] - received[0] + 1


@BOTH
def test_a_publisher_is_found_when_it_starts_and_each_time_that_it_restarts(tmp_path, bulky):
    subscriber = Subscriber(tmp_path, ["x"])
    for life in "abc":
        publisher = Publisher(tmp_path, "x", bulky=bulky)
        wait_for(lambda: publisher.send(sample(life)) or life in {m.stream for m in subscriber.receive()})  # noqa: B023
        publisher.close()
    assert subscriber.malformed == 0


def test_what_the_kernel_has_no_room_for_follows_whole_and_in_order(tmp_path):
    publisher, subscriber, received = Publisher(tmp_path, "x"), Subscriber(tmp_path, ["x"]), []
    sent = [
        Frame(stream="camera", capture_ns=1, arrival_ns=2, number=n, image=bytes([n]) * size)
        for n, size in enumerate([10, 5_000_000, 10, 65_536, 10])
    ]
    for message in sent:
        publisher.send(message)
    wait_for(lambda: publisher.flush() or received.extend(subscriber.receive()) or len(received) >= 5)
    assert received == sent


def test_a_patient_publisher_gives_a_whole_backlog_at_once_but_never_waits_for_a_stall(tmp_path, monkeypatch):
    monkeypatch.setattr(direct, "_KERNEL_BYTES", 212_992)  # all that most kernels allow
    publisher, subscriber, received = (
        Publisher(tmp_path, "x", patience_s=600),
        Subscriber(tmp_path, ["x"]),
        [],
    )
    for number in range(100):
        publisher.send(Frame(stream="camera", capture_ns=1, arrival_ns=2, number=number, image=bytes(80_000)))
    received += subscriber.receive()
    assert 0 < len(received) < 10
    threading.Thread(target=publisher.flush, daemon=True).start()
    wait_for(lambda: received.extend(subscriber.receive()) or len(received) == 100)
    assert [frame.number for frame in received] == list(range(100))


def test_a_stalled_subscriber_costs_another_nothing_and_one_that_has_gone_is_not_counted(tmp_path):
    publisher = Publisher(tmp_path, "x", queue_packets=4)
    stalled, prompt = Subscriber(tmp_path, ["x"]), Subscriber(tmp_path, ["x"])
    for number in range(1, 10_000):
        publisher.send(sample())
        assert [message.sequence for message in prompt.receive()] == [number]
    assert publisher.subscribers == 2
    stalled.close()
    publisher.send(sample())
    assert publisher.subscribers == 1
    publisher.close()
    assert len(prompt.receive()) == 1  # its last word outlives it


def test_a_length_past_the_limit_is_counted_and_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(direct, "MAX_PACKET_BYTES", 20_000_000)
    publisher, subscriber = Publisher(tmp_path, "x"), Subscriber(tmp_path, ["x"])
    publisher.send(Frame(stream="camera", capture_ns=1, arrival_ns=2, number=0, image=bytes(20_000_001)))
    assert (subscriber.receive(), subscriber.malformed) == ([], 1)
    publisher.flush()
    assert publisher.subscribers == 0


@BOTH
def test_libzmq_reads_every_publisher_and_finds_it_again_after_a_restart(tmp_path, bulky):
    with zmq.Context.instance().socket(zmq.SUB) as theirs:
        theirs.subscribe(b"")
        theirs.connect(f"ipc://{socket_path(tmp_path, 'x')}")
        for life in "ab":
            publisher = Publisher(tmp_path, "x", bulky=bulky)
            wait_for(lambda: publisher.send(sample()) or theirs.poll(0), "the subscription")  # noqa: B023
            sent = Frame(stream=life, capture_ns=1, arrival_ns=2, number=0, image=bytes(range(256)) * 4000)
            publisher.send(sent)
            wait_for(lambda: publisher.flush() or (theirs.poll(0) and decode(theirs.recv()) == [sent]))  # noqa: B023
            publisher.close()


def ends(call, *arguments):
    """Starts a call that would wait for ten minutes, and gives a function that says whether it has ended."""
    thread = threading.Thread(target=call, args=arguments, daemon=True)
    thread.start()
    return lambda within_s: thread.join(within_s) or not thread.is_alive()


@BOTH
def test_a_wait_ends_when_a_packet_comes_or_some_were_left_unread(tmp_path, bulky):
    publisher, subscriber = Publisher(tmp_path, "x", bulky=bulky), Subscriber(tmp_path, ["x"])
    wait_for(lambda: publisher.send(sample()) or subscriber.receive())
    publisher.send(sample("last"))
    wait_for(lambda: "last" in {message.stream for message in subscriber.receive()})
    has_ended = ends(subscriber.wait, 600)
    assert not has_ended(0.1)
    for _ in range(20):
        publisher.send(sample())
    assert has_ended(30)
    received = []
    while len(received) < 20:
        assert ends(subscriber.wait, 600)(30)
        received += subscriber.receive(max_packets=1)


def test_a_bell_ends_one_wait_however_often_it_rang_and_needs_no_listener(tmp_path):
    ring(tmp_path, "arm")
    bell = Bell(tmp_path, "arm")
    for _ in range(1000):
        ring(tmp_path, "arm")
    assert ends(bell.wait, 600)(30)
    has_ended = ends(bell.wait, 600)
    assert not has_ended(0.1)
    ring(tmp_path, "arm")
    assert has_ended(30)
