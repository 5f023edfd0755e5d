"""The geometry of cameras: lenses, the calibration board, hand-eye, bumps and point clouds. No I/O."""
