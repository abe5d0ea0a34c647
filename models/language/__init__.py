"""The one language-model interface: a model on this machine, or one behind an endpoint."""
