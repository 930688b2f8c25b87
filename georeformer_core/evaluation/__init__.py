"""OpenLane-V2's lane-segment metrics (mAP, AP_ls, AP_ped, TOP_lsls), and temporal metrics.

`distances` compares polylines, `matching` finds the true positives of one frame, `scores`
aggregates frames into average precisions, and `report` adds confidence intervals and breakdowns.
"""
