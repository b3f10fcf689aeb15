"""All that is worked out once per picture."""
