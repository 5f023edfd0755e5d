"""Other programs' ReplayBuffers: reading, checking and repairing them."""
