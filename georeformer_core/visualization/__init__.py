"""Renders lane graphs and calibrations as images and animations.

`strokes` converts a graph to colored 3D line pieces, `views` projects them into a camera or a
top view, and `overlay` and `calibration` compose the views into complete images.
"""
