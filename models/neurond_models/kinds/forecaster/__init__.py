"""The kind Forecaster, which predicts the whole horizon of many series with one network."""
