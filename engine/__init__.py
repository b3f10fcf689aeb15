"""The runtime: a picture and a voice in, frames out."""
