"""Reading a config: YAML to a plan and its cases."""
