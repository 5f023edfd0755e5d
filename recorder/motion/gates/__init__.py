"""The motion gates: the last step before a driver, whoever steers."""
