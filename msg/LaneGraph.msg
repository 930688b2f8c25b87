# The lanes and pedestrian crossings around the vehicle at one capture time.
#
# Points are in meters in header.frame_id, the vehicle's frame: x forward, y left, z up.
# Confidences range from 0 to 1. They rank elements, and are not calibrated probabilities.
# Read `status` first: an empty graph means "no road here" only if the status is not UNAVAILABLE.

# The capture time of the reference camera: the first configured camera that is in this graph.
# An UNAVAILABLE graph that belongs to no images has the time at which it was published.
std_msgs/Header header

# No perception. The graph is empty, and earlier graphs must not be used instead.
# It is zero, so that a default-constructed message is not trusted.
uint8 UNAVAILABLE=0
# Either the cameras in `missing_cameras` were not used, so lanes in their view may be absent or
# wrong, or the vehicle persistently drives against its lane's direction, so `traffic_side` and all
# lane directions may be wrong.
uint8 DEGRADED=1
# All cameras were used, and nothing indicates a wrong `traffic_side`.
uint8 OK=2
# One of the three values above.
uint8 status

# A human-readable cause and fix if the status is not OK, and otherwise empty. Do not parse it.
string status_reason

# The names of the cameras that did not contribute: silent, late, uncalibrated or unreadable.
string[] missing_cameras

# The name stored in the model file, or "labels" for a data set's ground truth.
string model

# True if this graph is tracked from the previous one, so that equal ids mean the same element.
# False without odometry, for the first graph, and after a jump in time or pose.
bool tracked

# The perception range; all zero if the graph is UNAVAILABLE. A lane that ends within about 2 m of
# its edge is truncated by the range, and is not a dead end.
Extent extent

# The lane segments, most confident first. Unless the node's `min_confidence` is set, those on the
# route ahead of the vehicle may have a confidence below the model's default threshold.
LaneSegment[] segments

# The pedestrian crossings, most confident first.
Crossing[] crossings
