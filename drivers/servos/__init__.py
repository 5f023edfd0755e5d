"""Arms made of hobby servos on a serial bus: the GELLO leader, and the SO-101 as leader and as follower."""
