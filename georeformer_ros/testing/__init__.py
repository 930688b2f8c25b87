"""The load test, and the mock vehicle that it shares with the ROS tests."""
