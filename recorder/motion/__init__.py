"""`sources` give goals, the pilot ranks them, and `gates` limit them. No I/O: time is an argument."""
