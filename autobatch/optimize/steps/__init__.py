"""The quasi-Newton step, and what decides its precision and its end."""
