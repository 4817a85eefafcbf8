"""Faster ways to train the LSTMs on a CPU. Tests hold each equal to the plain one."""
