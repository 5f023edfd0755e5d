"""Hardware, emulated below its vendor library, so that the real drivers and libraries run in tests.

    from tools.emulators.bench import Bench
    from tools.emulators.pictures import colour_image, depth_image, frame_number

    with Bench() as bench:
        robot = bench.ur()                       # a process of its own, on robot.host
        camera = bench.realsense("012345678901")  # gives the sizes and rates in realsense.MODES
        puck = bench.spacemouse()
        daemon = subprocess.Popen(["recorder", "run", ...], env={**os.environ, **bench.env()})

        puck.push(x=0.5)                         # a report every 8 ms until puck.release()
        robot.events("servoL")[-1].values[:6]    # what the controller received; .time_ns is when
        robot.states()[-1].pose                  # what it sent
        puck.reports[-1].time_ns
        robot.protective_stop(); robot.clear_stop()
        camera.freeze(); camera.restore(); camera.unplug(); camera.replug()

        leader = bench.gello(robot.joint())      # or bench.so101(joint); leader.rig_keys() goes in the rig
        leader.move(joint, gripper=0.5, seconds=1)
        leader.garbled = 3; leader.servos[2].silent = True; leader.power(False); leader.unplug()

        number = frame_number(stored_rgb)        # survives JPEG
        colour_image(number, 640, 480), depth_image(number, 640, 480), camera.frames()

Cameras and pucks run inside whichever process imports their library with `bench.env()` set. Their state
lives in the bench, so it outlasts a driver's restart. `bench.attach()` serves a driver opened in this
process. All times are `time.monotonic_ns()`.
"""
