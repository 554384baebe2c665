"""Pipes, blocks, cursors, seeds and errors: what every other layer is made of."""
