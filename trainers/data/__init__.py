"""Training data: preparing a dataset from videos and audio, and sampling batches from it.

`prepare` and `prepare_characters` write the format that `dataset` defines. `samplers` and
`mixtures` read it.
"""
