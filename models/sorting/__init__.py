"""`foveate sort`: a camera's card into a folder for each label. Needs no torch."""
