"""From sensor messages to lane graphs, without rclpy. The node and the bag commands share it.

The data flows through these modules:

1. `frame_assembler` collects messages into a `SensorFrame`, with `synchronizer` (time
   synchronization), `calibration`, `transforms` and `odometry`.
2. `scheduler` hands the latest frame to the node's inference thread. For a bag, `bag_frames`
   yields every frame instead.
3. `frame_processor` runs the model and post-processing, and returns a `FrameResult`.
4. `snapshot` copies the statistics of all three steps, and `diagnostics` evaluates them.
"""
