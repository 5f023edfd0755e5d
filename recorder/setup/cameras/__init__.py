"""`recorder calibrate board` and `calibrate cameras`. The geometry is in `recorder.vision`."""
