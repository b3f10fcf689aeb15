"""`lipflap eval`: quality metrics, measured on rendered video and images."""
