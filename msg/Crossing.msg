# A pedestrian crossing.

# Unique among the crossings of this graph.
uint64 id

# The confidence (0 to 1) that the crossing exists.
float32 confidence

# True if the crossing is tracked from earlier frames and was not detected in these images.
# Only a tracked graph can have such crossings.
bool remembered

# An implicitly closed polygon on the road surface, in meters. The first half of the points runs
# across the road along one long edge, and the second half runs back along the other.
geometry_msgs/Point[] outline
