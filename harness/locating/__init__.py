"""Where in the target a finding comes from."""
