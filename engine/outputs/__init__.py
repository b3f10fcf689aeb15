"""Writing images and videos to files."""
