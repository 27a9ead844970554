"""Where episodes come from: a model, a simulator or a log. Each owns its checks."""
