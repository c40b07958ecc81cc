"""The ways to fit a Predictor: a folder for each, and the fold loop that all of them share."""
