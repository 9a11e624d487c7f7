"""The scikit-learn shell around one network."""
