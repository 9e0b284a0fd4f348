"""Times other libraries beside lockstep-bench."""
