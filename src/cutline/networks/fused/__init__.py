"""Additive attention for training on a CPU, fused into a few loops of C."""
