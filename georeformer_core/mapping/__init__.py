"""Builds a Lanelet2 map from the lane graphs and poses of one drive.

1. `accumulator` runs the tracker and averages each track in the world frame (`fused_tracks`).
2. `network` merges overlapping lanes (`lane_merging`), connects them and splits them into lanelets.
3. `osm` gives adjacent lanelets a common boundary (`shared_boundaries`) and writes the file.
"""
