"""Chooses each layer's width and method on images, under a limit on the answers that change."""
