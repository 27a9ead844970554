"""The learners. They see sampled steps, never a model or an exact answer."""
