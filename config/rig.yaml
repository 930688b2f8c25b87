# An example for the `rig_file` parameter, for vehicles that do not publish /tf_static.
# Each entry is the pose of a camera's optical frame (x right, y down, z forward) in base_frame.
# Intrinsics still come from CameraInfo.
cameras:
  front:
    translation: [1.6, 0.0, 1.7]  # meters
    rotation_xyzw: [-0.5, 0.5, -0.5, 0.5]  # horizontal, facing forward
  rear:
    translation: [-0.8, 0.0, 1.7]
    rotation_xyzw: [-0.5, -0.5, 0.5, 0.5]  # horizontal, facing backward
