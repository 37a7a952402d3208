"""The checks behind TealState and `require_trust`.

`check` has their part in the decisions on calls, results and messages. `mutator` applies a change to a
context, and `request_filter` says what a model may receive. `taint` tracks what agents have read.
"""
