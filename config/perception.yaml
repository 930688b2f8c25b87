# The parameters of the georeformer node, with their defaults. Copy this file and pass it as
# params_file:=. Only min_confidence, min_connection_confidence and turn can be changed while the
# node is configured.
/**:
  ros__parameters:
    # A model file, "lanesegnet" (real-road weights, downloaded on first use), "hf://owner/name",
    # or "demo". The bundled demo model was trained only on simulated images. If this is empty, the
    # node runs it on simulated cameras only, and is UNAVAILABLE on all others.
    model: ""

    # "cpu", "cuda", "cuda:N", or "auto", which selects a GPU if there is one.
    device: auto

    # "float32", "bfloat16", "float16", or "auto", which selects half precision if the hardware
    # supports it natively.
    precision: auto

    # Compile a full-size model while configuring, which slows the start and speeds up inference.
    compile: true

    # The camera names. The first is the reference camera, whose image stamp each graph carries.
    cameras:
      - ring_front_center
      - ring_front_left
      - ring_front_right
      - ring_rear_left
      - ring_rear_right
      - ring_side_left
      - ring_side_right

    # "compressed": JPEG or PNG on camera/<name>/image_raw/compressed.
    # "raw": sensor_msgs/Image on camera/<name>/image_raw.
    transport: compressed

    # Per-camera parameters.
    # camera:
    #   ring_front_center:
    #     image_topic: /sensors/front/image_rect/compressed
    #     info_topic: /sensors/front/camera_info
    #     # True if the images are already rectified: project with P and R instead of K and D.
    #     rectified: true
    #     # True if the status must be UNAVAILABLE instead of DEGRADED without this camera.
    #     required: true

    # The frame of the results: x forward, y left, z up. /tf_static or /tf must connect it to the
    # frame of each CameraInfo, which must be an optical frame (x right, y down, z forward).
    base_frame: base_link

    # The height of the road surface in base_frame, in meters. If unset, it is the height of
    # base_footprint, or else the value stored in a fine-tuned model, or else 0.
    # ground_z: -0.33

    # A file like rig.yaml, whose camera poses are used instead of /tf_static and /tf.
    rig_file: ""

    # The nav_msgs/Odometry topic with the vehicle's pose. If empty, it is `odom`. If a bag has no
    # `odom`, the offline commands use its only odometry topic.
    odom_topic: ""

    # The side of the road on which vehicles drive: right or left. Every model supports both. If
    # unset, it is the side that the model was trained on, which is right for demo and lanesegnet.
    # traffic_side: left

    # The maximum difference between the image stamps of one synchronized set, in seconds. It must
    # exceed the spread of the cameras' trigger times.
    sync_tolerance: 0.06

    # The time without an image after which a camera counts as lost, in seconds. It must exceed the
    # frame period and be at least 0.3. When all cameras are lost, the status is UNAVAILABLE.
    timeout: 1.0

    # The minimum confidence of published segments and crossings. If unset, the model's threshold
    # applies, which can be lower for the lanes ahead of the vehicle.
    # min_confidence: 0.42

    # The confidence that a connection must exceed to be published as a successor and predecessor.
    min_connection_confidence: 0.5

    # "raw": the network's polylines, which can overlap and whose endpoints do not coincide.
    # "repaired": duplicates are suppressed and endpoints are snapped, in each frame separately.
    # "tracked": also fused over time, with persistent ids. Without odometry it equals "repaired".
    postprocess: tracked

    # The branch that ~/path takes at a fork: straight, left or right.
    turn: straight

    # If false, a lifecycle manager must configure and activate the node.
    autostart: true
