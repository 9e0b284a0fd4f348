"""Writes `glm5_next` checkpoints under the names and formats of the published packs."""
