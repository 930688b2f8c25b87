"""The implementations of the commands that process bags and data sets. `cli/` has the arguments."""
