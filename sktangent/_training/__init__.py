"""Train one network under complete settings. Nothing here knows an estimator."""
