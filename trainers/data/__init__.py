"""From a folder of videos to batches."""
