"""From frames to visits: motion, tracks, the scheduler. None touches a clock, file or thread."""
