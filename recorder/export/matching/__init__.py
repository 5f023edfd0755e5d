"""Reading several sources in the same keys, columns, units and pairing."""
