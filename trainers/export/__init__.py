"""From a run's checkpoints to the ONNX files and arrays that the engine loads."""
