"""`foveate review`: a page on which a person corrects a model. Needs no torch."""
