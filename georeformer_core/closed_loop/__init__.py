"""Closed-loop evaluation: a simulated vehicle that steers by the predicted lane graph.

`episode` runs the loop of rendering, perception, planning and control. It moves the `vehicle`,
and `drive_monitor` checks each pose against the ground-truth map. `report` aggregates episodes.
"""
