# The left or right boundary of a lane segment.

# Two or more points on the road surface, in meters, in the segment's direction of travel.
geometry_msgs/Point[] points

# No marking: a curb, or the virtual boundary of a lane through a junction.
uint8 NONE=0
# A solid line.
uint8 SOLID=1
# A dashed line.
uint8 DASHED=2
# One of the three values above, which are OpenLane-V2's. Treat any other value as SOLID.
uint8 type

# The confidence (0 to 1) in `type`.
float32 type_confidence
