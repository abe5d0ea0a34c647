"""What the data stages' steps draw on."""
