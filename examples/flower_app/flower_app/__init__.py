"""Flare in an ordinary Flower app."""
