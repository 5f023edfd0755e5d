import pytest
import zmq

from recorder.bus.messages import Frame, MalformedPacket, Sample, decode, encode
from recorder.bus.runtime import socket_path
from recorder.bus.sockets import Publisher, Subscriber
from tests.rig import wait_for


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
        wait_for(lambda: subscriber.waiting() or raw.poll(0), "the subscription")
        # The last is a restarted publisher, which is no loss.
        for stream, sequence in [("a", 5), ("b", 1), ("a", 9), ("b", 2), ("a", 1)]:
            raw.send(b"\1junk")
            raw.send(encode([sample(stream, sequence)]))
        wait_for(lambda: received.extend(subscriber.receive()) or len(received) == 5)
    assert (dict(subscriber.lost), subscriber.malformed) == ({"a": 3}, 5)


def test_sent_equals_received_plus_lost_when_a_subscriber_stalls(tmp_path):
    folder = tmp_path / ("deep" * 40)  # past the kernel's limit on a socket's path
    folder.mkdir()
    publisher, subscriber = (
        Publisher(folder, "x", queue_packets=4),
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
