"""Data set and prediction file I/O: OpenLane-V2 data sets, submissions and nuScenes metadata."""
