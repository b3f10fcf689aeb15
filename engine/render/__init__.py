"""The mesh generator, which renders a `Motion` by warping the source image's own pixels.

`scene.py` does the work that an avatar needs once for a view. `warp.py` renders a frame of a scene
on the CPU, and `gpu_warp.py` a batch of frames on a GPU.
"""
