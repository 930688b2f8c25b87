# A section of one lane. It ends at a split, a merge, a junction, a change of line type, or the
# edge of the model's range.

# Unique among the segments of this graph. Every id that this segment refers to is in the graph.
uint64 id

# The confidence (0 to 1) that the segment exists.
float32 confidence

# True if the segment is tracked from earlier frames and was not detected in these images.
# Only a tracked graph can have such segments.
bool remembered

# The source does not provide the kind. Models do not predict it; a data set's labels have it.
uint8 KIND_UNKNOWN=0
# A segment outside junctions.
uint8 KIND_ROAD=1
# A segment inside a junction.
uint8 KIND_JUNCTION=2
# One of the three values above. Treat any other value as KIND_UNKNOWN.
uint8 kind

# Two or more points on the road surface, in meters, in the direction of travel.
geometry_msgs/Point[] centerline

# The boundary on the left in the direction of travel.
LaneBoundary left_boundary

# The boundary on the right in the direction of travel.
LaneBoundary right_boundary

# The segments that this one leads into, most confident first.
# A split gives several. Unless `postprocess` is raw, each starts exactly where this one ends.
Connection[] successors

# The segments that lead into this one, most confident first.
# A is a predecessor of B exactly when B is a successor of A.
Connection[] predecessors

# The segments that share the left boundary. There can be several along its length.
Neighbor[] left_neighbors

# The segments that share the right boundary.
Neighbor[] right_neighbors
