"""DINOv2, rebuilt from its weights as a faster graph than tracing gives, in float32 or int8.

This needs no torch. The traced graph in a model's folder defines the result.
"""
