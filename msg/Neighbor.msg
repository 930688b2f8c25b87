# A lane segment that is adjacent to another for at least half the length of the shorter one.

# The id of the neighboring segment.
uint64 id

# False for an oncoming lane.
bool same_direction

# True if the neighbor has the same direction and both segments classify their shared boundary as
# dashed, each with a confidence above 0.5.
bool lane_change_allowed
