"""The Elman recurrent network, which forecasts time series."""
