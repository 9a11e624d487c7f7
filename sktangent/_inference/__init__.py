"""The Bayesian model: what is observed, its noise, the priors and the posteriors."""
