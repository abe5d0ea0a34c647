"""What the fair, the federated and the personal scorer draw on."""
