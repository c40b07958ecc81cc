"""The ways to fit a Predictor."""
