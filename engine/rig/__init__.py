"""Rigging: the per-image analysis, mesh, skinning weights and layers that an `Avatar` holds."""
