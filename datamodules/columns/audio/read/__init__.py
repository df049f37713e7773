"""The formats of sound files: what their headers say, and how a stretch of each is decoded."""
