"""The visits of the past, in SQLite. It is also the outbox of what receivers have yet to take."""
