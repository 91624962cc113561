"""What drives a system from outside: inputs between their samples, delays and doses."""
