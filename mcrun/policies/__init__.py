"""This package has the one type of policy, and reads it from any form that a user may give."""
