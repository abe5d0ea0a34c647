"""One step per asset. Heavy imports wait inside methods, so that status stays quick."""
