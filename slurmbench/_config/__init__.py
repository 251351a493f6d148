"""Reading a config: YAML to a plan and its cases."""

from slurmbench._config.layers import load_site

__all__ = ["load_site"]
