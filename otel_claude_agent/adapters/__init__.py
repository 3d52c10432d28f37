"""Chat models that keep the prompt cached. Their spans come from the integrations."""
