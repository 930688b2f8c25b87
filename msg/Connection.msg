# A connection from the end of one lane segment to the start of another.

# The id of the connected segment.
uint64 id

# The confidence (0 to 1) in the connection, given that both segments exist.
float32 confidence
