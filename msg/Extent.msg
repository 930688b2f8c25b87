# An axis-aligned rectangle in the graph's frame, in meters.

# The rear edge.
float32 min_x

# The front edge.
float32 max_x

# The right edge.
float32 min_y

# The left edge.
float32 max_y
