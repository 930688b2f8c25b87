"""The driving simulator: procedural towns, rendered through camera rigs along trajectories.

- Town generation: `towns` builds a vector map from `layouts`, `roads` and `junctions`.
  `map_library` supplies map files instead.
- Rendering: `scenery` renders one labeled frame. `ground` draws the ground texture, and
  `rendering` projects it into the cameras. The varied look adds `wear`, `terrain`, `obstacles`
  and `shading`.
- Rigs: `rigs` samples the cameras.
- Trajectories: `trajectories` samples routes and ego poses.

`scene_config` holds the options. `dataset` and `benchmark_frames` render whole sequences.

The output for a seed depends on the order of the random draws. Resumed training runs and the
bundled model's scores rely on that order.
"""
