"""The steps of a launch, put in order."""
