"""Trains the demo model in deploy/demo. Its README gives the commands."""
