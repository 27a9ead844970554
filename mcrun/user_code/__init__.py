"""Loading, identifying and shipping users' Python: simulators, models and algorithms alike."""
