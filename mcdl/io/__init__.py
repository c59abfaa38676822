"""Users' files, in and out. Nothing here imports torch."""
