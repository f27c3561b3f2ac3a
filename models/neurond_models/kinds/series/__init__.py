"""What the kinds that forecast share: scaling, the backtest, intervals, and the training pipeline."""
