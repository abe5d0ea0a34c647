"""The methods of `Project`, by who needs them. Heavy imports wait until a method is called."""
