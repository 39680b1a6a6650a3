"""Transition states from a guess, a scan or two ends, each with its proof."""
